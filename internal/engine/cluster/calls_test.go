package cluster_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
)

func TestWaitingReadersHoldUpNoOtherCall(t *testing.T) {
	simulate(t, 3, nil, func(r *rig) {
		r.place(2, three)
		r.add(1, 2, "a")
		r.nodes[2].HandleNode(func(ctx context.Context, _ shard.Op, req any) (any, error) {
			if req.(*partition.ReadRequest).Wait > 0 {
				<-ctx.Done()
			}
			return &partition.ReadReply{}, nil
		})
		brief, cancel := context.WithTimeout(ctx, 2*time.Second)
		var readers sync.WaitGroup
		defer readers.Wait()
		defer cancel()
		for range 1100 { // more than the other calls that may run at once
			readers.Go(func() {
				_, _ = r.nodes[1].CallNode(brief, 2, partition.Read, &partition.ReadRequest{Wait: time.Minute})
			})
		}
		time.Sleep(time.Second)
		_, err := r.nodes[1].CallNode(brief, 2, partition.Read, &partition.ReadRequest{})
		must(r.t, err)
	})
}

func TestClaimsDoNotQueueBehindTheAppendsThatWaitForThem(t *testing.T) {
	simulate(t, 3, nil, func(r *rig) {
		r.place(2, three)
		r.add(1, 2, "a")
		r.nodes[2].HandleNode(func(ctx context.Context, op shard.Op, _ any) (any, error) {
			if op.Code() == partition.Append.Code() {
				<-ctx.Done()
			}
			return op.NewReply(), nil
		})
		brief, cancel := context.WithTimeout(ctx, 2*time.Second)
		var appends sync.WaitGroup
		defer appends.Wait()
		defer cancel()
		for range 1100 { // more than may run at once
			appends.Go(func() { _, _ = r.nodes[1].CallNode(brief, 2, partition.Append, &partition.AppendRequest{}) })
		}
		time.Sleep(time.Second)
		_, err := r.nodes[1].CallNode(brief, 2, claim.Claim, &claim.Request{})
		must(r.t, err)
	})
}
