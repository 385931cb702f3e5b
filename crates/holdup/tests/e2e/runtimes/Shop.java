import java.lang.invoke.MethodHandles;
import java.nio.channels.Selector;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;

/** Stalls with known causes. The first argument names one, and the thread "subject" suffers it. */
public class Shop {
    interface Work { void run() throws Exception; }

    static final BlockingQueue<Integer> orders = new ArrayBlockingQueue<>(1);
    static final Object ledger = new Object();
    static volatile Object kept;
    static volatile boolean inside;

    public static void main(String[] words) throws Exception {
        Work work = switch (words[0]) {
            case "queue" -> Shop::serve;
            case "monitor" -> Shop::contend;
            case "loop" -> Shop::loop;
            case "gc" -> Shop::collect;
            case "reuse" -> Shop::reuse;
            case "hang" -> Shop::hang;
            default -> Shop::rest;
        };
        start("subject", work).join();
        // Stacks are read from the living JVM.
        Thread.sleep(300);
    }

    static Thread start(String name, Work work) {
        Thread thread = new Thread(() -> {
            try { work.run(); } catch (Exception error) { throw new IllegalStateException(error); }
        }, name);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    static void nap(long millis) throws Exception { if (millis > 0) Thread.sleep(millis); }

    static void serve() throws Exception {
        start("cook", () -> { while (true) orders.put(cook()); });
        for (int order = 0; order < 5; order++) awaitOrder();
    }
    static int cook() throws Exception { nap(100); return 1; }
    static void awaitOrder() throws Exception { orders.take(); }

    static void contend() throws Exception {
        start("auditor", Shop::audit);
        while (!inside) nap(1);
        book();
    }
    static void audit() throws Exception { synchronized (ledger) { inside = true; nap(500); } }
    static void book() { synchronized (ledger) { kept = ledger; } }

    static void hang() throws Exception {
        synchronized (ledger) {
            start("stuck", Shop::book);
            // Its rechecks of the monitor have become rare by then.
            nap(700);
            System.out.println("ready");
            nap(60_000);
        }
    }

    static void loop() throws Exception {
        Selector selector = Selector.open();
        for (int tick = 0; tick < 20; tick++) {
            selector.select(20);
            if (tick == 10) readSettings();
        }
    }
    static void readSettings() throws Exception { nap(300); }

    static void collect() throws Exception {
        Object[] list = null;
        for (int link = 0; link < 1_500_000; link++) list = new Object[] {list};
        kept = list;
        start("bystander", () -> { while (true) nap(1); });
        for (int round = 0; round < 4; round++) { System.gc(); nap(20); }
    }

    /** Ends up asleep in compiled code with inlined methods, called from interpreted code. */
    static void rest() throws Exception {
        for (int round = 0; round < 30_000; round++) outer(round % 10_000 == 0 ? 1 : 0);
        System.out.println("ready");
        outer(60_000);
    }
    static void outer(long millis) throws Exception {
        middle(millis);
    }
    static void middle(long millis) throws Exception {
        nap(millis);
    }

    /** Runs classes that differ only in their names, each in the memory of the one before. */
    static void reuse() throws Exception {
        byte[] file = Shop.class.getResourceAsStream("Plugin00.class").readAllBytes();
        String text = new String(file, StandardCharsets.ISO_8859_1);
        for (int number = 10; number < 22; number++) {
            runOnce(text.replace("Plugin00", "Plugin" + number).getBytes(StandardCharsets.ISO_8859_1));
            nap(30);
            System.gc();
            System.gc();
        }
    }
    static void runOnce(byte[] file) throws Exception {
        Class<?> plugin = MethodHandles.lookup().defineHiddenClass(file, true).lookupClass();
        Work work = (Work) plugin.getDeclaredConstructor().newInstance();
        for (int round = 0; round < 4; round++) work.run();
    }
}

class Plugin00 implements Shop.Work {
    public void run() throws Exception { Thread.sleep(15); }
}
