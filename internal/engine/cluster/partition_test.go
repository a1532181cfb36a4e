package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/cleaner"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

var ordersSpec = shard.Spec{ID: 20, Kind: shard.KindPartition, Dir: "topics/orders-0", Name: "orders"}

// orders is a compacted, deduplicating partition on three nodes.
type orders struct {
	*rig
	segments map[shard.NodeID]*segment.Pool // of each node's last start
}

// TestAReplicaThatMissedCompactionReturnsAndLeads takes a replica down while it holds a key
// and the records of two open transactions. The others delete the key, abort one transaction,
// commit the other, and compact. Whether or not the tombstone and the abort marker are gone by the
// time it returns and leads, no key comes back and no transaction changes its outcome.
func TestAReplicaThatMissedCompactionReturnsAndLeads(t *testing.T) {
	for name, passes := range map[string]int{"the tombstone and abort marker are gone": 3, "they are still there": 1} {
		t.Run(name, func(t *testing.T) {
			withOrders(t, func(o orders) {
				o.missCompaction(passes)
				dropped, err := cleaner.DroppedBy(o.machine(1).Log().Note())
				must(t, err)
				if gone := dropped >= 6; gone != (passes > 1) {
					t.Fatalf("the leader has dropped tombstones and markers below %d", dropped)
				}
				o.start(3)
				o.leadBy(3, 1, 2)
				if st := o.nodes[3].Stats(); st.SnapshotsInstalled == 0 || (st.DeltasInstalled > 0) != (passes == 1) {
					t.Fatalf("node 3 took %d snapshots, %d of them deltas", st.SnapshotsInstalled, st.DeltasInstalled)
				}
				for range 2 {
					o.wantTable(3)
					o.compact(3, 3)
				}
				// It also knows the IDs that were stored while it was away, and that the aborted one is free.
				reply := tellOrders(o, partition.Append, partition.AppendRequest{Records: []record.Record{
					order("kept", "v"), order("committed", "v"), order("filler", "50"), order("aborted", "v"),
				}})
				if !slices.Equal(reply.Duplicates, []int32{0, 1, 2}) {
					t.Fatalf("the duplicates are %v", reply.Duplicates)
				}
			})
		})
	}
}

func TestAPowerCutAtAnyStepOfAPartitionsDeltaLosesNothing(t *testing.T) {
	t.Run("journaled", func(t *testing.T) { cutPowerInADelta(t, nil) })
	t.Run("staged", func(t *testing.T) { cutPowerInADelta(t, stageAll) })
}

func cutPowerInADelta(t *testing.T, tune func(*cluster.Config)) {
	withTunedOrders(t, tune, func(o orders) {
		o.missCompaction(1)
		o.isolate(3)
		o.start(3)
		images, fs := make(chan *memfs.FS, 1000), o.nodes[3].fs
		fs.SetHook(func(s memfs.Step) error {
			if s.Op.Mutates() {
				images <- fs.Image(memfs.Loss(s.N%3), uint64(s.N))
			}
			return nil
		})
		o.net.Heal()
		o.await("node 3 took a delta", func() bool { return o.nodes[3].Stats().DeltasInstalled == 1 })
		fs.SetHook(nil)
		images <- fs.Image(memfs.DropUnsynced, 0)
		for o.isolate(3); len(images) > 0; {
			o.kill(3, memfs.KeepUnsynced)
			o.nodes[3].fs = <-images
			o.start(3)
			must(t, o.nodes[3].Replica(ordersSpec.ID).Status().Err)
			if o.machine(3).Ends().High > 4 || len(images) == 0 {
				o.wantTable(3)
			} else if got := o.table(3); !slices.Equal(got, []string{"deleted=v", "kept=v"}) {
				t.Fatalf("before the delta, node 3 has %v", got)
			}
		}
	})
}

func withOrders(t *testing.T, story func(orders)) { withTunedOrders(t, nil, story) }

func withTunedOrders(t *testing.T, tune func(*cluster.Config), story func(orders)) {
	o := orders{segments: map[shard.NodeID]*segment.Pool{}}
	hostPartitions := func(c *cluster.Config) {
		if tune != nil {
			tune(c)
		}
		o.segments[c.NodeID] = segment.NewPool(segment.PoolOptions{FlushAfter: -1})
		c.Factory = partition.Factory(&partition.Options{
			Segments: o.segments[c.NodeID], IDs: idstore.NewPool(4096),
			Commit: func() { o.nodes[c.NodeID].Dispatch() },
		})
	}
	simulate(t, 3, hostPartitions, func(r *rig) {
		o.rig = r
		o.leadBy(1, 2, 3)
		topic, err := settings.ParseTopic(settings.Values{
			"cleanup.policy": "compact", "delete.retention.ms": "100", "segment.bytes": "20000", "dedup.window.ms": "1d",
		})
		must(t, err)
		tellOrders(o, partition.Configure, partition.Config{Version: 1, Settings: topic, Partitions: 1, Keys: idstore.Keys{idstore.NewKey(1)}})
		story(o)
	})
}

func tellOrders[Req, Reply any](o orders, m *shard.Message[Req, Reply], req Req) *Reply {
	o.t.Helper()
	reply, err := m.Call(ctx, o.nodes[1], ordersSpec.ID, &req)
	must(o.t, err)
	return reply
}

func order(key, value string) record.Record {
	return record.Record{Key: []byte(key), Value: []byte(value), ID: key + "=" + value}
}

func (o orders) write(txn *partition.Txn, r record.Record) {
	o.t.Helper()
	tellOrders(o, partition.Append, partition.AppendRequest{Records: []record.Record{r}, Txn: txn})
}

// missCompaction stores offsets 0 to 3 everywhere, then the tombstone and markers at 4 to 6
// with node 3 down, then more than Raft's log keeps.
func (o orders) missCompaction(passes int) {
	aborted, committed := partition.Txn{ProducerID: 1, Number: 1}, partition.Txn{ProducerID: 2, Number: 1}
	o.write(nil, order("deleted", "v"))
	o.write(nil, order("kept", "v"))
	for _, txn := range []partition.Txn{aborted, committed} {
		tellOrders(o, partition.BeginTxn, txn)
	}
	o.write(&aborted, order("aborted", "v"))
	o.write(&committed, order("committed", "v"))
	o.await("node 3 had the records", func() bool { return o.machine(3).Ends().High == 4 })
	must(o.t, o.nodes[3].Checkpoint(ctx, ordersSpec.ID))
	o.kill(3, memfs.TearUnsynced)

	o.write(nil, record.Record{Key: []byte("deleted")})
	tellOrders(o, partition.EndTxn, partition.Marker{Txn: aborted})
	tellOrders(o, partition.EndTxn, partition.Marker{Txn: committed, Commit: true})
	for i := range 100 {
		filler := order("filler", fmt.Sprint(i))
		filler.Headers = []record.Header{{Key: "padding", Value: make([]byte, 1000)}}
		o.write(nil, filler)
	}
	o.compact(1, passes)
	o.compact(2, passes)
}

func (o orders) machine(node shard.NodeID) *partition.Partition {
	return o.nodes[node].Replica(ordersSpec.ID).Machine().(*partition.Partition)
}

func (o orders) compact(node shard.NodeID, passes int) {
	checkpoint := func(ctx context.Context) error { return o.nodes[node].Checkpoint(ctx, ordersSpec.ID) }
	for range passes {
		time.Sleep(time.Second)
		p := o.machine(node)
		target := cleaner.Target{Log: p.Log(), Settings: &p.Config().Settings, Start: p.Ends().Start, Stable: p.Ends().Stable}
		_, err := cleaner.New(cleaner.Options{}).Force(ctx, target, checkpoint)
		must(o.t, err)
	}
	must(o.t, checkpoint(ctx))
}

// leadBy places the partition, and waits until the first voter leads it.
func (o orders) leadBy(voters ...shard.NodeID) {
	o.t.Helper()
	o.plan(ordersSpec.ID, voters)
	plan := o.plans[ordersSpec.ID]
	plan.Spec = ordersSpec
	o.plans[ordersSpec.ID] = plan
	o.publish()
	o.await("the partition settled", func() bool { return o.settled(ordersSpec.ID) })
}

// await is eventually, whose report suits only lists.
func (o orders) await(what string, holds func() bool) {
	o.t.Helper()
	for began := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			o.t.Fatalf("a minute passed before %s: %+v", what, o.nodes[1].Group(ordersSpec.ID))
		}
	}
}

// table returns each key's last committed value in one node's replica.
func (o orders) table(node shard.NodeID) (rows []string) {
	values := map[string][]byte{}
	for req, more := (partition.ReadRequest{To: -1}), true; more; {
		reply, err := o.machine(node).Read(ctx, &req)
		must(o.t, err)
		for _, r := range reply.Records {
			values[string(r.Key)] = r.Value
		}
		req.From, more = reply.Next, len(reply.Records) > 0
	}
	for key, value := range values {
		if value != nil {
			rows = append(rows, key+"="+string(value))
		}
	}
	slices.Sort(rows)
	return rows
}

func (o orders) wantTable(node shard.NodeID) {
	o.t.Helper()
	if got := o.table(node); !slices.Equal(got, []string{"committed=v", "filler=99", "kept=v"}) {
		o.t.Fatalf("node %d has %v", node, got)
	}
}
