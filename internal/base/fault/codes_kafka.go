package fault

// Refusals that only Kafka's clients can meet.
var (
	InvalidAcks          = define("invalid_acks", ClassInvalid, 21)
	UnknownFetchSession  = define("unknown_fetch_session", ClassNotFound, 70)
	FetchSessionEpoch    = define("fetch_session_epoch", ClassInvalid, 71)
	FetchSessionTopicIDs = define("fetch_session_topic_ids", ClassInvalid, 106)
	UnknownShareSession  = define("unknown_share_session", ClassNotFound, 122)
	ShareSessionEpoch    = define("share_session_epoch", ClassInvalid, 123)
	ShareSessionLimit    = define("share_session_limit", ClassExhausted, 133)
	NoEligibleLeader     = define("no_eligible_leader", ClassUnavailable, 83)
	WrongEndpoint        = define("wrong_endpoint", ClassInvalid, 114)
	InvalidPattern       = define("invalid_pattern", ClassInvalid, 128)
)
