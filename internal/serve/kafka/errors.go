package kafka

import "github.com/oncelog/oncelog/internal/base/fault"

// errorCode returns Kafka's code for err, which is 0 for nil.
func errorCode(err error) int16 {
	if err == nil {
		return 0
	}
	return fault.CodeOf(err).Kafka()
}

// errorMessageBytesMax keeps a message that quotes a client's input within a Kafka string.
const errorMessageBytesMax = 2048

// errorMessage returns err's text for a reply, which is null for nil.
func errorMessage(err error) *string {
	if err == nil {
		return nil
	}
	text := err.Error()
	return new(text[:min(len(text), errorMessageBytesMax)])
}

// coordinatorCode is errorCode for a request to a group or transaction coordinator, whose
// clients know only the coordinator's own codes as reasons to look again and retry.
func coordinatorCode(err error) int16 {
	switch fault.CodeOf(err) {
	case fault.UnstableOffset, fault.ConcurrentTxn, fault.CoordinatorNotAvailable:
		return errorCode(err)
	case fault.NoLeader, fault.Timeout, fault.Busy:
		return fault.CoordinatorNotAvailable.Kafka()
	case fault.UnknownShard, fault.Storage:
		return fault.NotCoordinator.Kafka()
	}
	if fault.Retriable(err) {
		return fault.NotCoordinator.Kafka()
	}
	return errorCode(err)
}

// orEmpty returns the text of a nullable string.
func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// adminCode is errorCode for a request that changes the metadata. Admin clients take a
// partition's codes for final, and know a timeout as a reason to look and try again.
func adminCode(err error) int16 {
	if fault.Retriable(err) {
		return fault.Timeout.Kafka()
	}
	return errorCode(err)
}

// asUnknownTopic is for the requests in which Kafka takes a bad name for a missing topic.
func asUnknownTopic(err error) error {
	if fault.CodeOf(err) == fault.InvalidTopic {
		return fault.New(fault.UnknownTopic, "%v", err)
	}
	return err
}

// asAbortable is for the newer versions of writes in a transaction. Their clients take
// INVALID_TXN_STATE for fatal, but can abort and go on after TRANSACTION_ABORTABLE.
func asAbortable(err error) error {
	if fault.CodeOf(err) == fault.InvalidTxnState {
		return fault.New(fault.TxnAbortable, "%v", err)
	}
	return err
}
