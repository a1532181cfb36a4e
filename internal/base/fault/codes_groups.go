package fault

// Kafka's consumer protocol.
var (
	FencedMemberEpoch   = define("fenced_member_epoch", ClassConflict, 110)
	UnreleasedInstance  = define("unreleased_instance", ClassConflict, 111)
	UnsupportedAssignor = define("unsupported_assignor", ClassInvalid, 112)
	StaleMemberEpoch    = define("stale_member_epoch", ClassConflict, 113)
)

// WrongGroupKind refuses a queue's name for a cursor or consumer group, and the reverse.
var WrongGroupKind = define("wrong_group_kind", ClassConflict, 69)
