"""What every interface presents alike: groupings, their columns, and caveats."""
