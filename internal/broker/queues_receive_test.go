package broker

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
)

// failingReceives is a driver whose partitions say that they have jobs, and then fail to lease them so many times.
type failingReceives struct {
	engine.Driver
	left atomic.Int64
}

func (d *failingReceives) Send(ctx context.Context, to shard.ID, op shard.Op, req any) (any, error) {
	if _, ok := req.(*queue.ReceiveRequest); ok && d.left.Add(-1) >= 0 {
		return nil, fault.New(fault.NotLeader, "the leader changed")
	}
	return d.Driver.Send(ctx, to, op, req)
}

func TestAReceivePausesForAPartitionThatIsReadyButFails(t *testing.T) {
	withQueueRig(t, 1, nil, func(r *queueRig) {
		r.get("")
		r.put(0, "a")
		synctest.Wait()
		// With its pauses, a receive gives up long before it has asked this often.
		failing := &failingReceives{Driver: r.driver}
		failing.left.Store(10 * int64(node.Patience/failurePause))
		r.driver = failing
		_, err := r.Receive(r.ctx, mail, ReceiveRequest{})
		r.refused("a receive", err, fault.NoLeader, "may have jobs, but does not answer")
		failing.left.Store(0)
		r.get("a#1")
	})
}
