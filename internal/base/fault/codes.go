package fault

type row struct {
	class Class
	kafka int16
}

// table is the one mapping from our codes to statuses and Kafka's codes.
var table = map[Code]row{}

func define(name string, class Class, kafka int16) Code {
	table[Code(name)] = row{class, kafka}
	return Code(name)
}

// The node and its shards.
var (
	Internal        = define("internal", ClassInternal, -1)
	Closed          = define("closed", ClassUnavailable, 6)
	NotLeader       = define("not_leader", ClassUnavailable, 6)
	NoLeader        = define("no_leader", ClassUnavailable, 5)
	Timeout         = define("timeout", ClassUnavailable, 7)
	Busy            = define("busy", ClassUnavailable, 7)
	OutcomeUnknown  = define("outcome_unknown", ClassUnavailable, 6)
	Storage         = define("storage", ClassInternal, 56)
	Damaged         = define("damaged", ClassDataLoss, 56)
	DiskFull        = define("disk_full", ClassExhausted, 56)
	DirectoryLocked = define("directory_locked", ClassConflict, -1)
	NewerFormat     = define("newer_format", ClassConflict, -1)
	UnknownShard    = define("unknown_shard", ClassNotFound, 3)
)

// Requests.
var (
	InvalidRequest  = define("invalid_request", ClassInvalid, 42)
	RequestTooLarge = define("request_too_large", ClassTooLarge, 10)
	Unsupported     = define("unsupported", ClassInvalid, 35)
	LimitReached    = define("limit_reached", ClassExhausted, 44)
	PolicyViolation = define("policy_violation", ClassConflict, 44)
	NotFound        = define("not_found", ClassNotFound, 91)
	AlreadyExists   = define("already_exists", ClassExists, 92)
)

// Topics.
var (
	UnknownTopic      = define("unknown_topic", ClassNotFound, 3)
	UnknownTopicID    = define("unknown_topic_id", ClassNotFound, 100)
	TopicExists       = define("topic_exists", ClassExists, 36)
	InvalidTopic      = define("invalid_topic", ClassInvalid, 17)
	InvalidPartitions = define("invalid_partitions", ClassInvalid, 37)
	InvalidReplicas   = define("invalid_replicas", ClassInvalid, 38)
	InvalidAssignment = define("invalid_assignment", ClassInvalid, 39)
	InvalidSetting    = define("invalid_setting", ClassInvalid, 40)
	DeletionDisabled  = define("deletion_disabled", ClassConflict, 73)
)

// Appending and reading.
var (
	InvalidRecord          = define("invalid_record", ClassInvalid, 87)
	CorruptBatch           = define("corrupt_batch", ClassInvalid, 2)
	RecordTooLarge         = define("record_too_large", ClassTooLarge, 10)
	BatchTooLarge          = define("batch_too_large", ClassTooLarge, 18)
	InvalidTimestamp       = define("invalid_timestamp", ClassInvalid, 32)
	UnsupportedCompression = define("unsupported_compression", ClassInvalid, 76)
	OffsetOutOfRange       = define("offset_out_of_range", ClassOutOfRange, 1)
	OffsetConflict         = define("offset_conflict", ClassConflict, 44)
	WriterFenced           = define("writer_fenced", ClassConflict, 44)
	OutOfOrderSequence     = define("out_of_order_sequence", ClassConflict, 45)
	InvalidProducerEpoch   = define("invalid_producer_epoch", ClassConflict, 47)
	FencedLeaderEpoch      = define("fenced_leader_epoch", ClassUnavailable, 74)
	UnknownLeaderEpoch     = define("unknown_leader_epoch", ClassUnavailable, 75)
)

// IDs.
var (
	IDLocked     = define("id_locked", ClassUnavailable, 19)
	UnknownIDSet = define("unknown_id_set", ClassNotFound, 91)
)

// Groups and cursors.
var (
	NotCoordinator          = define("not_coordinator", ClassUnavailable, 16)
	CoordinatorNotAvailable = define("coordinator_not_available", ClassUnavailable, 15)
	InvalidGroup            = define("invalid_group", ClassInvalid, 24)
	UnknownGroup            = define("unknown_group", ClassNotFound, 69)
	GroupNotEmpty           = define("group_not_empty", ClassConflict, 68)
	GroupSubscribed         = define("group_subscribed", ClassConflict, 86)
	GroupFull               = define("group_full", ClassExhausted, 81)
	UnknownMember           = define("unknown_member", ClassConflict, 25)
	MemberIDRequired        = define("member_id_required", ClassConflict, 79)
	IllegalGeneration       = define("illegal_generation", ClassConflict, 22)
	InconsistentProtocol    = define("inconsistent_protocol", ClassConflict, 23)
	InvalidSessionTimeout   = define("invalid_session_timeout", ClassInvalid, 26)
	RebalanceInProgress     = define("rebalance_in_progress", ClassConflict, 27)
	FencedInstance          = define("fenced_instance", ClassConflict, 82)
	MetadataTooLarge        = define("metadata_too_large", ClassTooLarge, 12)
	UnstableOffset          = define("unstable_offset", ClassUnavailable, 88)
	CursorFenced            = define("cursor_fenced", ClassConflict, 82)
	TooManyHoles            = define("too_many_holes", ClassExhausted, 44)
	BacklogQuota            = define("backlog_quota", ClassExhausted, 44)
)

// Transactions.
var (
	ProducerFenced    = define("producer_fenced", ClassConflict, 90)
	InvalidTxnState   = define("invalid_txn_state", ClassConflict, 48)
	TxnAbortable      = define("txn_abortable", ClassConflict, 120)
	InvalidProducerID = define("invalid_producer_id", ClassConflict, 49)
	InvalidTxnTimeout = define("invalid_txn_timeout", ClassInvalid, 50)
	ConcurrentTxn     = define("concurrent_txn", ClassUnavailable, 51)
	NotAttempted      = define("not_attempted", ClassConflict, 55)
	UnknownTxn        = define("unknown_txn", ClassNotFound, 105)
)

// Security.
var (
	Unauthenticated = define("unauthenticated", ClassUnauthenticated, 58)
	TopicDenied     = define("topic_denied", ClassDenied, 29)
	GroupDenied     = define("group_denied", ClassDenied, 30)
	ClusterDenied   = define("cluster_denied", ClassDenied, 31)
	TxnDenied       = define("txn_denied", ClassDenied, 53)
	IDSetDenied     = define("id_set_denied", ClassDenied, 31)
)
