from hiptrace.cli.main import main

main()
