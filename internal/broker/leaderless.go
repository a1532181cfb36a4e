package broker

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// A report waits leaderGrace for a partition to have a leader, and looks for one every leaderCheckPeriod after that.
const leaderGrace, leaderCheckPeriod = time.Second, 200 * time.Millisecond

// whileLed runs a read for a report that began at some time. Once the grace is over it gives
// fault.NoLeader for a partition that has no live leader, where other calls go on waiting for one.
func (b *core) whileLed(ctx context.Context, p Partition, began time.Time, read func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := time.AfterFunc(leaderGrace-time.Since(began), func() {
		for ticks := time.Tick(leaderCheckPeriod); ctx.Err() == nil; {
			if leader := b.Leader(p.Shard).Node; b.node.Clustered() && (leader == 0 || !b.Alive(leader)) {
				cancel(fault.New(fault.NoLeader, "%s has no leader", p))
			}
			select {
			case <-ticks:
			case <-ctx.Done():
			}
		}
	})
	defer watch.Stop()
	err := read(ctx)
	if cause := context.Cause(ctx); err != nil && fault.CodeOf(cause) == fault.NoLeader {
		return b.node.Explain(p, cause)
	}
	return err
}
