package fault

// Kafka's consumer protocol.
var (
	FencedMemberEpoch   = define("fenced_member_epoch", ClassConflict, 110)
	UnreleasedInstance  = define("unreleased_instance", ClassConflict, 111)
	UnsupportedAssignor = define("unsupported_assignor", ClassInvalid, 112)
	StaleMemberEpoch    = define("stale_member_epoch", ClassConflict, 113)
)
