package partition

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

func TestASnapshotReplacesAFollowersFileOfQueues(t *testing.T) {
	const many = 10_000 // too many for the checkpoint itself
	p, mail := newPair(t, nil), queue.Ref{Name: "mail", Incarnation: 1}
	// take applies a leader's entry that finds the records below an offset, and leases some.
	take := func(b *bare, below, lease int) any {
		found := map[int]any{1: 2, 3: below, 4: [][]int{{0, below}}}
		return b.do(queue.TakeEntry, map[int]any{1: mail, 2: []int{1, 1}, 5: found, 7: lease})
	}
	for _, b := range []*bare{p.leader, p.follower} {
		b.do(queue.Open, &queue.OpenRequest{Queue: mail, Policy: queue.Policy{Attempts: 3, Lease: time.Hour, InFlight: many}})
		b.do(appendEntry, b.command(batch.NoProducer, values(slices.Repeat([]string{"v"}, 2*many)...)...))
		take(b, many, 0)
	}
	take(p.leader, 2*many, 7)
	if sent, total, err := p.catchUp(nil); err != nil || sent == 0 || sent > total/2 {
		t.Fatalf("%d of %d bytes were sent: %v", sent, total, err)
	}
	p.follower.entry = p.leader.entry
	if ours, theirs := take(p.follower, 0, 5), take(p.leader, 0, 5); !reflect.DeepEqual(ours, theirs) {
		t.Errorf("the follower leases %+v, and the leader %+v", ours, theirs)
	}
}
