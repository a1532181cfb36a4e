package fault

// Refusals of Kafka's admin requests for what oncelog decides by itself.
var (
	InvalidFeatureLevel = define("invalid_feature_level", ClassInvalid, 95)
	UnknownLogDir       = define("unknown_log_dir", ClassNotFound, 57)
	NoReplica           = define("no_replica", ClassNotFound, 9)
)
