package peer;

import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.transaction.Transaction;

/** The option {@code --txn}. Without it, the transaction is null. */
final class Transactions {
    static Transaction begin(PulsarClient client, Args args) throws Exception {
        args.choice("txn", "commit", "abort");
        return args.has("txn") ? client.newTransaction().build().get() : null;
    }

    static void end(Transaction txn, Args args) throws Exception {
        if (txn != null) (args.get("txn").equals("commit") ? txn.commit() : txn.abort()).get();
    }
}
