package kafka

import (
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Java's consumer dies of a partition's code in a coordinator's reply.
func TestCoordinatorsAnswerWithTheirOwnCodes(t *testing.T) {
	for err, want := range map[fault.Code]fault.Code{
		fault.OutcomeUnknown: fault.NotCoordinator, fault.NotLeader: fault.NotCoordinator, fault.Closed: fault.NotCoordinator,
		fault.Storage: fault.NotCoordinator, fault.UnknownShard: fault.NotCoordinator, fault.NotCoordinator: fault.NotCoordinator,
		fault.NoLeader: fault.CoordinatorNotAvailable, fault.Timeout: fault.CoordinatorNotAvailable, fault.Busy: fault.CoordinatorNotAvailable,
		fault.ConcurrentTxn: fault.ConcurrentTxn, fault.UnstableOffset: fault.UnstableOffset, fault.RebalanceInProgress: fault.RebalanceInProgress,
	} {
		if got := coordinatorCode(err); got != want.Kafka() {
			t.Errorf("%v is answered with code %d, want %d", err, got, want.Kafka())
		}
	}
}
