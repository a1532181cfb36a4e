package broker

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// statesTimeout is how long a dashboard waits for partitions that have no leader.
const statesTimeout = 2 * time.Second

// PartitionState is a partition as a dashboard shows it: its description, or why there is none.
type PartitionState struct {
	partition.Description
	Err error
}

// PartitionStates describes partitions, each apart from the others' failures. With an empty request
// it fills in only Stats, and takes them from this node's replica where there is one.
func (b *partitionOps) PartitionStates(ctx context.Context, partitions []Partition, req partition.DescribeRequest) []PartitionState {
	began := time.Now()
	return b.states(ctx, partitions, req, func(ctx context.Context, p Partition) (state PartitionState) {
		err := b.whileLed(ctx, p, began, func(ctx context.Context) error {
			state = b.describeOne(ctx, p, req)
			return state.Err
		})
		return PartitionState{state.Description, err}
	})
}

// patientStats is PartitionStates with an empty request, for a client's sake: it waits out an election if it can.
func (b *partitionOps) patientStats(ctx context.Context, partitions []Partition) []PartitionState {
	var req partition.DescribeRequest
	return b.states(ctx, partitions, req, func(ctx context.Context, p Partition) PartitionState { return b.describeOne(ctx, p, req) })
}

func (b *partitionOps) states(ctx context.Context, partitions []Partition, req partition.DescribeRequest, fromLeader func(context.Context, Partition) PartitionState) []PartitionState {
	ctx, cancel := context.WithTimeout(ctx, statesTimeout)
	defer cancel()
	all := make([]PartitionState, len(partitions))
	_ = fanout.Each(ctx, partitions, func(ctx context.Context, i int, p Partition) error {
		if req == (partition.DescribeRequest{}) {
			if local, r, err := b.Following(ctx, acl.Describe, p); err == nil {
				all[i].Stats, all[i].Err = local.Stats(), r.Status().Err
				return nil
			}
		}
		all[i] = fromLeader(ctx, p)
		return nil
	})
	return all
}

func (b *partitionOps) describeOne(ctx context.Context, p Partition, req partition.DescribeRequest) PartitionState {
	d, err := ask(ctx, b.core, acl.Describe, p, partition.Describe, &req)
	if err != nil {
		return PartitionState{Err: err}
	}
	if d.Slowest != nil && !b.MayDescribe(ctx, acl.Group(d.Slowest.Name)) {
		hidden := *d.Slowest // The partition may keep its own.
		hidden.Name, d.Slowest = "(hidden)", &hidden
	}
	return PartitionState{Description: *d}
}

// holdersTimeout is how long DescribeEach waits for coordinators before it does without them.
const holdersTimeout = 3 * time.Second

// DescribeEach is PartitionStates for an operator: it always asks the leaders, waits for them
// as other calls do, and says which cursors hold data back if it can.
func (b *partitionOps) DescribeEach(ctx context.Context, partitions []Partition) []PartitionState {
	brief, cancel := context.WithTimeout(ctx, holdersTimeout)
	defer cancel()
	all := make([]PartitionState, len(partitions))
	_ = fanout.Each(ctx, partitions, func(ctx context.Context, i int, p Partition) error {
		if all[i] = b.describeOne(brief, p, partition.DescribeRequest{Cursors: true}); all[i].Err != nil {
			all[i] = b.describeOne(ctx, p, partition.DescribeRequest{})
		}
		return nil
	})
	return all
}
