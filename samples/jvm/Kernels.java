import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.stream.Stream;

/** Compiles a kernel at run time. Then, for each count on stdin, three threads launch it that often. */
public class Kernels {
  static native void compile(String source, String kernel);

  static native void launchOnOwnStream(int count);

  static int length(String text) {
    return text.length();
  }

  /** The JVM finds a null reference by catching SIGSEGV. */
  static int caughtNulls() {
    int caught = 0;
    for (int i = 0; i < 100_000; i++) {
      try {
        length(i % 1000 == 999 ? null : "");
      } catch (NullPointerException expected) {
        caught++;
      }
    }
    return caught;
  }

  public static void main(String[] arguments) throws Exception {
    System.loadLibrary("backend");
    compile("extern \"C\" __global__ void compiled_late() {}", "compiled_late");
    System.out.println("ready");
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; System.out.println("done")) {
      int count = Integer.parseInt(line);
      Thread[] threads =
          Stream.generate(() -> new Thread(() -> launchOnOwnStream(count))).limit(3).toArray(Thread[]::new);
      for (Thread thread : threads) thread.start();
      System.out.println("caught " + caughtNulls());
      for (Thread thread : threads) thread.join();
    }
  }
}
