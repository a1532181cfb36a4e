package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/txn"
)

func sequenced(producer int64, sequence int32) []byte {
	return testBatch{values: []string{"x"}, producer: &txn.Producer{ID: producer}, sequence: sequence}.encode()
}

func TestASecondBatchWaitsForAFirstThatNeverReachedItsPartition(t *testing.T) {
	for _, first := range []int32{0, 40} {
		s := startServer(t)
		c := s.dial()
		expectCode(t, "the first batch", c.produce("a", 0, sequenced(7, first)).ErrorCode, kerr.UnknownTopicOrPartition)
		s.topic("a", 1)
		c.produce("a", 0, batchOf("another producer's"))
		expectCode(t, "the second batch", c.produce("a", 0, sequenced(7, first+1)).ErrorCode, kerr.OutOfOrderSequenceNumber)
		for i := range int32(2) {
			expect(t, "a retry's offset", c.produce("a", 0, sequenced(7, first+i)).BaseOffset, int64(1+i))
		}
		expect(t, "an unknown producer starts anywhere", c.produce("a", 0, sequenced(8, 5)).BaseOffset, 3)
	}
}

func TestANewLeaderWaitsForAFirstBatchThatWentToTheOldOne(t *testing.T) {
	s := startServer(t)
	s.topic("a", 1)
	s.dial().produce("a", 0, batchOf("x"))
	s.restart()
	c := s.dial()
	expectCode(t, "the second batch", c.produce("a", 0, sequenced(7, 1)).ErrorCode, kerr.LeaderNotAvailable)
	for i := range int32(2) {
		expect(t, "a retry's offset", c.produce("a", 0, sequenced(7, i)).BaseOffset, int64(1+i))
	}
	expectCode(t, "an expired producer", c.produce("a", 0, sequenced(8, 5)).ErrorCode, kerr.LeaderNotAvailable)
	expect(t, "its retry's offset", c.produce("a", 0, sequenced(8, 5)).BaseOffset, 3)
}

func TestRefusedBatchesAreFollowedWithinBounds(t *testing.T) {
	var u unstored
	first, second := sequenced(7, 1<<31-1), sequenced(7, 0)
	place := func(index int32, records []byte, now time.Duration) partition.Place {
		_, place := u.sent([]byte("a"), index, records, now)
		return place
	}
	for index := range int32(unstoredMax) {
		place(index, first, 0)
	}
	expect(t, "after a wrap", place(0, second, time.Minute), partition.Behind)
	expect(t, "past the limit", place(unstoredMax, first, time.Minute), partition.Behind)
	expect(t, "long after a refusal", place(0, second, 2*unstoredFor), partition.OldestHere)
	expect(t, "once there is room", place(unstoredMax, first, 2*unstoredFor), partition.OldestHere)
	expect(t, "batches followed", len(u.oldest), 2)
}
