package peer;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import org.apache.pulsar.client.api.*;

/** A verb, its arguments and its options. */
final class Args {
    static final List<String> OPTIONS = List.of("timeout", "token", "tls-ca", "tls-cert", "tls-key", "compression",
        "batch", "chunk", "key", "property", "hash", "encrypt", "decrypt", "schema", "txn", "start", "type", "pattern",
        "queue", "ack", "batch-index-ack", "nack-delay", "dead-letter", "idle");

    final String verb;
    private final List<String> positional = new ArrayList<>();
    private final Map<String, List<String>> options = new HashMap<>();

    Args(String[] words) {
        for (int i = 0; i < words.length; i++) {
            if (!words[i].startsWith("--")) {
                positional.add(words[i]);
            } else if (i + 1 < words.length && OPTIONS.contains(words[i].substring(2))) {
                options.computeIfAbsent(words[i].substring(2), name -> new ArrayList<>()).add(words[++i]);
            } else {
                throw new IllegalArgumentException(words[i] + " is unknown or has no value");
            }
        }
        if (positional.isEmpty()) throw new IllegalArgumentException("no verb was given");
        verb = positional.remove(0);
    }

    Args expect(int count) {
        if (positional.size() != count) throw new IllegalArgumentException(verb + " takes " + count + " arguments");
        return this;
    }

    String at(int index) {
        return positional.get(index);
    }

    boolean has(String name) {
        return options.containsKey(name);
    }

    /** The option's last value, or null. */
    String get(String name) {
        return has(name) ? options.get(name).get(options.get(name).size() - 1) : null;
    }

    int number(String name) {
        return Integer.parseInt(get(name));
    }

    /** The option's value, which must be one of {@code allowed}; the first of them if it is not given. */
    String choice(String name, String... allowed) {
        if (!has(name)) return allowed[0];
        if (List.of(allowed).contains(get(name))) return get(name);
        throw new IllegalArgumentException("--" + name + " takes one of " + List.of(allowed));
    }

    int millis(String name, int defaultSeconds) {
        return (int) (1000 * (has(name) ? Double.parseDouble(get(name)) : defaultSeconds));
    }

    int timeoutMillis() {
        return millis("timeout", 30);
    }

    /** Every NAME=VALUE given for a repeatable option. */
    Map<String, String> pairs(String name) {
        var pairs = new LinkedHashMap<String, String>();
        for (String pair : options.getOrDefault(name, List.of())) {
            String[] parts = pair.split("=", 2);
            if (parts.length != 2) throw new IllegalArgumentException("--" + name + " takes NAME=VALUE");
            pairs.put(parts[0], parts[1]);
        }
        return pairs;
    }

    /** The key files of {@code --encrypt} or {@code --decrypt}, by name. */
    CryptoKeyReader keys(String option) throws IOException {
        var keys = new HashMap<String, byte[]>();
        for (var pair : pairs(option).entrySet()) keys.put(pair.getKey(), Files.readAllBytes(Path.of(pair.getValue())));
        return new CryptoKeyReader() {
            public EncryptionKeyInfo getPublicKey(String name, Map<String, String> metadata) {
                return new EncryptionKeyInfo(keys.get(name), null);
            }

            public EncryptionKeyInfo getPrivateKey(String name, Map<String, String> metadata) {
                return keys.containsKey(name) ? getPublicKey(name, metadata) : null;
            }
        };
    }

    static String text(String hex) {
        return new String(HexFormat.of().parseHex(hex), StandardCharsets.UTF_8);
    }
}
