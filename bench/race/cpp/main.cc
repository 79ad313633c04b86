// Driver for the official C++ client; the command line is in docs/performance.md.
// Default: the main thread calls sendAsync, receive or send. Variants: `chain` issues each send from
// an earlier one's callback, so only the I/O thread runs; `listener` consumes in a message listener;
// `no-timeout` turns the send timeout off; `sched-batch` stops woken threads preempting each other.
#include <pulsar/Client.h>
#include <pulsar/ConsoleLoggerFactory.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <string>
#include <vector>

using namespace pulsar;
using Clock = std::chrono::steady_clock;

static void check(Result r) {
    if (r == ResultOk) return;
    fprintf(stderr, "%s\n", strResult(r));
    _Exit(1);
}

static double since(Clock::time_point t) { return std::chrono::duration<double>(Clock::now() - t).count(); }

static void report(long count, Clock::time_point start, std::vector<double> trips = {}) {
    printf("{\"count\":%ld,\"secs\":%.9f", count, since(start));
    if (!trips.empty()) {
        std::sort(trips.begin(), trips.end());
        auto at = [&](size_t p) { return trips[trips.size() * p / 100] * 1e6; };
        printf(",\"p50_us\":%f,\"p99_us\":%f", at(50), at(99));
    }
    puts("}");
}

int main(int argc, char** argv) {
    if (argc < 8) {
        fputs("usage: produce|consume|rtt URL TOPIC COUNT SIZE on|off WINDOW [VARIANT]\n", stderr);
        return 2;
    }
    const std::string mode = argv[1], topic = argv[3], variant = argc > 8 ? argv[8] : "";
    const long count = atol(argv[4]), window = atol(argv[7]);
    const size_t size = atol(argv[5]);
    auto has = [&](const char* flag) { return variant.find(flag) != std::string::npos; };
    if (has("sched-batch")) {
        sched_param none{};
        if (sched_setscheduler(0, SCHED_BATCH, &none) != 0) return perror("sched_setscheduler"), 1;
    }

    ClientConfiguration clientConf;
    clientConf.setLogger(new ConsoleLoggerFactory(Logger::LEVEL_ERROR)).setStatsIntervalInSeconds(0);
    Client client(argv[2], clientConf);
    std::atomic<long> done{0}, issued{0};
    std::promise<void> finished;

    if (mode == "consume") {
        auto handle = [&](Consumer& consumer, const Message& message) {
            if (message.getLength() != size) check(ResultInvalidMessage);
            consumer.acknowledgeAsync(message, check);
            if (++done == count) finished.set_value();
        };
        ConsumerConfiguration conf;
        conf.setReceiverQueueSize(1000);
        if (has("listener")) conf.setMessageListener(handle);
        const auto start = Clock::now();
        Consumer consumer;
        check(client.subscribe(topic, "race", conf, consumer));
        for (Message message; !conf.hasMessageListener() && done < count;) {
            check(consumer.receive(message));
            handle(consumer, message);
        }
        finished.get_future().wait();
        check(consumer.close());
        report(done, start);
        return client.close() != ResultOk;
    }

    const bool chain = has("chain");
    ProducerConfiguration conf;
    conf.setBatchingEnabled(std::string(argv[6]) == "on")
        .setBatchingMaxMessages(1000)
        .setBatchingMaxAllowedSizeInBytes(128 << 10)
        .setBatchingMaxPublishDelayMs(1)
        .setMaxPendingMessages(chain ? 0 : window)  // chained sends keep the window themselves
        .setBlockIfQueueFull(!chain);
    if (has("no-timeout")) conf.setSendTimeout(0);
    Producer producer;
    check(client.createProducer(topic, conf, producer));
    std::string payload(size, 'x');
    auto message = [&] { return MessageBuilder().setAllocatedContent(payload.data(), size).build(); };

    const bool rtt = mode == "rtt";
    std::vector<double> trips;
    Clock::time_point sentAt;
    std::function<void()> sendNext;
    auto onReceipt = [&](Result r) {
        check(r);
        if (rtt) trips.push_back(since(sentAt));
        if (chain) sendNext();
        if (++done == count) finished.set_value();
    };
    sendNext = [&] {
        if (issued++ >= count) return;
        if (rtt) sentAt = Clock::now();
        // One captured pointer, so that std::function does not allocate.
        producer.sendAsync(message(), [&onReceipt](Result r, const MessageId&) { onReceipt(r); });
    };

    const auto start = Clock::now();
    if (rtt && !chain) {
        for (MessageId id; done < count;) {
            sentAt = Clock::now();
            onReceipt(producer.send(message(), id));
        }
    } else {
        for (long n = chain ? (rtt ? 1 : window) : count; n > 0; n--) sendNext();
    }
    finished.get_future().wait();
    report(done, start, std::move(trips));
    check(producer.close());
    return client.close() != ResultOk;
}
