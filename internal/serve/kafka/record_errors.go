package kafka

import (
	"errors"

	"github.com/oncelog/oncelog/internal/machine/partition"
)

// One Produce reply names at most this many bad records, and gives a reason for at most this many of
// them, however many of its batches are refused. A client takes the batch's message for a missing reason.
const (
	replyBadRecordsMax = partition.BadRecordsMax
	replyReasonsMax    = 100
)

// keepBadRecords returns err, with no more of the records that it names than the reply has room for.
// Only the connection's own goroutine meets such an error, since it comes before the proposal.
func (p *produce) keepBadRecords(err error) error {
	bad, ok := errors.AsType[*partition.BadRecordsError](err)
	if !ok {
		return err
	}
	kept := &partition.BadRecordsError{Err: bad.Err}
	kept.Indexes = append(kept.Indexes, bad.Indexes[:min(len(bad.Indexes), replyBadRecordsMax-p.badRecords)]...)
	kept.Reasons = append(kept.Reasons, bad.Reasons[:min(len(bad.Reasons), len(kept.Indexes), replyReasonsMax-p.reasons)]...)
	p.badRecords, p.reasons = p.badRecords+len(kept.Indexes), p.reasons+len(kept.Reasons)
	return kept
}

// recordErrors appends the records that err names, if any.
func (e *encoder) recordErrors(err error) {
	bad, ok := errors.AsType[*partition.BadRecordsError](err)
	if !ok {
		e.count(0)
		return
	}
	e.count(len(bad.Indexes))
	for i, index := range bad.Indexes {
		var reason error
		if i < len(bad.Reasons) {
			reason = bad.Reasons[i]
		}
		e.int32(index)
		e.nullableText(errorMessage(reason))
		e.noTags()
	}
}
