package fault

// TopicMirrored refuses a change to a topic that a mirror keeps as a copy.
var TopicMirrored = define("topic_mirrored", ClassConflict, 44)

// Mirrored returns the refusal of a write to a mirrored topic.
func Mirrored(topic, mirror string) *Error {
	return New(TopicMirrored, "topic %q is a copy that mirror %q keeps of another cluster's, so it can only be read; "+
		"write to the source, or open the copy for writing with `oncelog mirror promote %s`", topic, mirror, mirror)
}
