package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// groupShard checks a right on a group, and returns the shard that holds it.
func (b *groupOps) groupShard(ctx context.Context, op acl.Operation, name string) (shard.ID, error) {
	if err := b.Authorize(ctx, op, acl.Group(name)); err != nil {
		return 0, err
	}
	v := b.View()
	if !v.Ready() {
		return 0, node.ErrNoMajority
	}
	return v.GroupShard(name), nil
}

// askGroup checks a right on a group, then sends its shard, on whichever node, a message that is safe to repeat.
func askGroup[Req, Reply any](ctx context.Context, b *groupOps, op acl.Operation, name string, m *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	id, err := b.groupShard(ctx, op, name)
	if err != nil {
		return nil, err
	}
	return m.Call(ctx, b.router, id, req)
}

// Coordinates checks a right on a group, and gives fault.NotCoordinator unless this node leads
// its shard. Kafka's clients find that node and retry by themselves, so nothing is forwarded for them.
func (b *groupOps) Coordinates(ctx context.Context, op acl.Operation, name string) error {
	id, err := b.groupShard(ctx, op, name)
	if err == nil && !b.node.Leads(id) {
		err = fault.New(fault.NotCoordinator, "node %d does not coordinate group %.200q", b.NodeID(), name)
	}
	return err
}

func coordinate[Req, Reply any](ctx context.Context, b *groupOps, name string, m *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	if err := b.Coordinates(ctx, acl.Read, name); err != nil {
		return nil, err
	}
	return m.Call(ctx, b.driver, b.View().GroupShard(name), req)
}

// JoinGroup waits for a member's place in its group's next generation. Like the other
// three operations of Kafka's group protocol, it works only on the group's coordinator.
func (b *groupOps) JoinGroup(ctx context.Context, req *group.JoinRequest) (*group.JoinReply, error) {
	return coordinate(ctx, b, req.Group, group.Join, req)
}

// SyncGroup waits for a member's assignment.
func (b *groupOps) SyncGroup(ctx context.Context, req *group.SyncRequest) (*group.SyncReply, error) {
	return coordinate(ctx, b, req.Group, group.Sync, req)
}

// Heartbeat renews a member's session.
func (b *groupOps) Heartbeat(ctx context.Context, req *group.HeartbeatRequest) error {
	_, err := coordinate(ctx, b, req.Group, group.Heartbeat, req)
	return err
}

// LeaveGroup removes members.
func (b *groupOps) LeaveGroup(ctx context.Context, req *group.LeaveRequest) (*group.LeaveReply, error) {
	return coordinate(ctx, b, req.Group, group.Leave, req)
}

// CommitOffsets stores offsets durably, or with txn stages them in that producer's transaction.
// It returns each one's outcome. Those that pass their own checks succeed or fail together.
func (b *groupOps) CommitOffsets(ctx context.Context, name string, who group.Identity, offsets []group.Offset, txn *group.Producer) []error {
	req := &group.CommitRequest{Group: name, Member: who, Txn: txn, Offsets: make([]group.Offset, 0, len(offsets))}
	errs := make([]error, len(offsets))
	for i, at := range offsets {
		errs[i] = b.Authorize(ctx, acl.Read, acl.Topic(at.Partition.Topic))
		if limit := b.Settings().OffsetMetadataMaxBytes; errs[i] == nil && len(at.Metadata) > limit {
			errs[i] = fault.New(fault.MetadataTooLarge, "an offset's metadata has %d bytes, over offset.metadata.max.bytes (%d)", len(at.Metadata), limit)
		}
		if errs[i] == nil {
			req.Offsets = append(req.Offsets, at)
		}
	}
	_, err := coordinate(ctx, b, name, group.Commit, req)
	for i := range errs {
		errs[i] = cmp.Or(errs[i], err)
	}
	return errs
}

// GroupOffsets returns a group's positions in the topics that the caller may describe:
// in all of them, or only in some partitions.
func (b *groupOps) GroupOffsets(ctx context.Context, name string, all bool, partitions []shard.ID) ([]group.Position, error) {
	return b.FetchOffsets(ctx, &group.FetchRequest{Group: name, All: all, Partitions: partitions})
}

// FetchOffsets is GroupOffsets for a request that may name a member.
func (b *groupOps) FetchOffsets(ctx context.Context, req *group.FetchRequest) ([]group.Position, error) {
	reply, err := askGroup(ctx, b, acl.Describe, req.Group, group.Fetch, req)
	if err != nil {
		return nil, err
	}
	positions := b.visible(ctx, reply.Positions)
	b.liftToStart(ctx, positions)
	return positions, nil
}

// liftToStart moves a position that lies below its log start, but has missed no record, up to
// it. Some clients compare the two themselves, and would reset. A partition that cannot say is left.
func (b *groupOps) liftToStart(ctx context.Context, positions []group.Position) {
	partitions := make([]Partition, len(positions))
	for i, p := range positions {
		partitions[i] = p.Partition
	}
	for i, g := range b.patientStats(ctx, partitions) {
		if p, ends := &positions[i], g.Stats.Ends; g.Err == nil && p.Offset >= 0 && p.Offset < ends.Start && ends.Missed(p.Offset) == 0 {
			p.Offset, p.LeaderEpoch = ends.Start, -1
		}
	}
}

// visible drops the positions in deleted topics, and in those that the caller may not describe.
func (b *groupOps) visible(ctx context.Context, positions []group.Position) []group.Position {
	v := b.View()
	return slices.DeleteFunc(positions, func(p group.Position) bool {
		return v.Removed(p.Partition.Shard) || b.Authorize(ctx, acl.Describe, acl.Topic(p.Partition.Topic)) != nil
	})
}

// DescribeGroup returns the members and positions of a group or cursor, or fault.UnknownGroup.
func (b *groupOps) DescribeGroup(ctx context.Context, name string) (*group.Description, error) {
	d, err := askGroup(ctx, b, acl.Describe, name, group.Describe, &group.Name{Group: name})
	if err != nil {
		return nil, err
	}
	b.hideTopics(ctx, d)
	return d, nil
}

// hideTopics takes the topics that the caller may not describe out of a group's positions and members.
func (b *groupOps) hideTopics(ctx context.Context, d *group.Description) {
	d.Positions = b.visible(ctx, d.Positions)
	if p, _, err := b.caller(ctx); p != nil || err != nil {
		d.KeepTopics(func(topic string) bool { return b.MayDescribe(ctx, acl.Topic(topic)) })
	}
}

// GroupQuery says which groups to list, and how fully.
type GroupQuery struct {
	Local  bool // only those that this node coordinates
	Detail bool // with members and positions
}

// Groups returns the groups and cursors that the caller may describe, in order of name.
func (b *groupOps) Groups(ctx context.Context, q GroupQuery) ([]group.Description, error) {
	shards := slices.DeleteFunc(slices.Clone(b.View().Groups), func(id shard.ID) bool { return q.Local && !b.node.Leads(id) })
	lists := make([][]group.Description, len(shards))
	err := fanout.Each(ctx, shards, func(ctx context.Context, i int, id shard.ID) error {
		reply, err := group.List.Call(ctx, b.router, id, &group.ListRequest{Detail: q.Detail})
		if err == nil {
			lists[i] = reply.Groups
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// As in Kafka, whoever may describe the cluster may learn every group's name.
	seesAll := !q.Detail && b.Authorize(ctx, acl.Describe, acl.Cluster) == nil
	groups := slices.DeleteFunc(slices.Concat(lists...), func(d group.Description) bool {
		return !seesAll && b.Authorize(ctx, acl.Describe, acl.Group(d.Name)) != nil
	})
	for i := range groups {
		b.hideTopics(ctx, &groups[i])
	}
	slices.SortFunc(groups, func(a, b group.Description) int { return cmp.Compare(a.Name, b.Name) })
	return groups, nil
}

// DeleteGroup removes a cursor, or a group that has no members, and so frees what it held back.
func (b *groupOps) DeleteGroup(ctx context.Context, name string) error {
	_, err := askGroup(ctx, b, acl.Delete, name, group.Delete, &group.Name{Group: name})
	return err
}

// DeleteOffsets removes a group's positions in some partitions, and returns each one's outcome.
func (b *groupOps) DeleteOffsets(ctx context.Context, name string, partitions []Partition) ([]error, error) {
	req := &group.DeleteOffsetsRequest{Group: name}
	errs := make([]error, len(partitions))
	var sent []int
	for i, p := range partitions {
		if errs[i] = b.Authorize(ctx, acl.Read, acl.Topic(p.Topic)); errs[i] == nil {
			req.Partitions, sent = append(req.Partitions, p), append(sent, i)
		}
	}
	reply, err := askGroup(ctx, b, acl.Delete, name, group.DeleteOffsets, req)
	if err != nil {
		return nil, err
	}
	for j, refusal := range reply.Errors {
		if refusal != nil {
			errs[sent[j]] = refusal
		}
	}
	return errs, nil
}
