//! The protocol's numbers, for the commands and fields that checks name.

macro_rules! numbers {
    ($(#[$doc:meta])* $module:ident { $($name:ident = $number:literal),* $(,)? }) => {
        $(#[$doc])*
        pub(crate) mod $module {
            $(pub(crate) const $name: u32 = $number;)*
        }
    };
}

numbers! {
    /// Command types.
    kind {
        CONNECT = 2, CONNECTED = 3, SUBSCRIBE = 4, PRODUCER = 5, SEND = 6, SEND_RECEIPT = 7, SEND_ERROR = 8,
        MESSAGE = 9, ACK = 10, FLOW = 11, UNSUBSCRIBE = 12, SUCCESS = 13, ERROR = 14, CLOSE_PRODUCER = 15,
        CLOSE_CONSUMER = 16, PRODUCER_SUCCESS = 17, PING = 18, PONG = 19, REDELIVER = 20, METADATA = 21,
        METADATA_RESPONSE = 22, LOOKUP = 23, LOOKUP_RESPONSE = 24, STATS = 25, STATS_RESPONSE = 26,
        END_OF_TOPIC = 27, SEEK = 28, LAST_ID = 29, LAST_ID_RESPONSE = 30, ACTIVE_CHANGE = 31, TOPICS = 32,
        GET_SCHEMA = 34, GET_SCHEMA_RESPONSE = 35, AUTH_CHALLENGE = 36, AUTH_RESPONSE = 37, ACK_RESPONSE = 38,
        NEW_TXN = 50,
        NEW_TXN_RESPONSE = 51, ADD_PARTITION = 52, ADD_PARTITION_RESPONSE = 53, ADD_SUBSCRIPTION = 54,
        ADD_SUBSCRIPTION_RESPONSE = 55, END_TXN = 56, END_TXN_RESPONSE = 57, TC_CONNECT = 62,
        TC_CONNECT_RESPONSE = 63,
    }
}

numbers! {
    /// Fields of CONNECT.
    connect { CLIENT_VERSION = 1, AUTH_DATA = 3, PROTOCOL_VERSION = 4, AUTH_METHOD = 5, PROXY_TO = 6, FEATURES = 10 }
}

numbers! {
    /// Fields of LOOKUP_RESPONSE.
    located { URL = 1, TLS_URL = 2, RESPONSE = 3, AUTHORITATIVE = 5, THROUGH_PROXY = 8 }
}

numbers! {
    /// Fields of PRODUCER.
    producer { TOPIC = 1, ID = 2, NAME = 4, LABELS = 6, SCHEMA = 7, ACCESS = 10, TOPIC_EPOCH = 11 }
}

numbers! {
    /// Fields of SUBSCRIBE.
    subscribe {
        TOPIC = 1, SUBSCRIPTION = 2, MODE = 3, ID = 4, NAME = 6, PRIORITY = 7, DURABLE = 8, START = 9, LABELS = 10,
        READ_COMPACTED = 11, EARLIEST = 13, CREATE_TOPIC = 15, ROLLBACK = 16, KEY_SHARED = 17, PROPERTIES = 18,
        EPOCH = 19,
    }
}

numbers! {
    /// Fields of `MessageIdData`.
    id { LEDGER = 1, ENTRY = 2, BATCH_INDEX = 4, ACK_SET = 5, BATCH_SIZE = 6 }
}

numbers! {
    /// Fields of `MessageMetadata`.
    meta {
        PRODUCER = 1, SEQUENCE = 2, PUBLISH_TIME = 3, PROPERTIES = 4, KEY = 6, COMPRESSION = 8, SIZE = 9,
        COUNT = 11, KEYS = 13, NONCE = 15, SCHEMA_VERSION = 16, KEY_IS_BASE64 = 17, ORDERING_KEY = 18,
        DELIVER_AT = 19, TXN_LEAST = 22, TXN_MOST = 23, HIGHEST_SEQUENCE = 24, UUID = 26, CHUNKS = 27,
        TOTAL_SIZE = 28, CHUNK = 29,
    }
}

/// The field that holds a command's request id.
pub(crate) fn request_field(command: u32) -> u32 {
    use kind::*;
    match command {
        ACK => 8,
        ACK_RESPONSE => 6,
        SUBSCRIBE => 5,
        LOOKUP_RESPONSE => 4,
        PRODUCER => 3,
        UNSUBSCRIBE | CLOSE_PRODUCER | CLOSE_CONSUMER | METADATA | METADATA_RESPONSE | LOOKUP | SEEK | LAST_ID
        | LAST_ID_RESPONSE => 2,
        _ => 1,
    }
}

/// The command that answers a request, unless ERROR does.
pub(crate) fn reply_to(request: u32) -> u32 {
    use kind::*;
    match request {
        PRODUCER => PRODUCER_SUCCESS,
        ACK => ACK_RESPONSE,
        SUBSCRIBE | UNSUBSCRIBE | CLOSE_PRODUCER | CLOSE_CONSUMER | SEEK => SUCCESS,
        other => other + 1,
    }
}

/// The field that holds a command's error code, if it can have one. The text is in the next field.
pub(crate) fn error_field(command: u32) -> Option<u32> {
    use kind::*;
    match command {
        ERROR | STATS_RESPONSE | GET_SCHEMA_RESPONSE | TC_CONNECT_RESPONSE => Some(2),
        SEND_ERROR => Some(3),
        METADATA_RESPONSE
        | ACK_RESPONSE
        | NEW_TXN_RESPONSE
        | ADD_PARTITION_RESPONSE
        | ADD_SUBSCRIPTION_RESPONSE
        | END_TXN_RESPONSE => Some(4),
        LOOKUP_RESPONSE => Some(6),
        _ => None,
    }
}

/// Error codes, by number.
pub(crate) const ERRORS: [&str; 26] = [
    "UnknownError",
    "MetadataError",
    "PersistenceError",
    "AuthenticationError",
    "AuthorizationError",
    "ConsumerBusy",
    "ServiceNotReady",
    "ProducerBlockedQuotaExceededError",
    "ProducerBlockedQuotaExceededException",
    "ChecksumError",
    "UnsupportedVersionError",
    "TopicNotFound",
    "SubscriptionNotFound",
    "ConsumerNotFound",
    "TooManyRequests",
    "TopicTerminatedError",
    "ProducerBusy",
    "InvalidTopicName",
    "IncompatibleSchema",
    "ConsumerAssignError",
    "TransactionCoordinatorNotFound",
    "InvalidTxnStatus",
    "NotAllowedError",
    "TransactionConflict",
    "TransactionNotFound",
    "ProducerFenced",
];
