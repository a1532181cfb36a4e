package cluster_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

func stageAll(c *cluster.Config) { c.StageBytesMin = 1 }

// references counts those in the journal that a node would leave if it were killed now.
func (o orders) references(id shard.NodeID) int {
	report, err := journal.Inspect(o.nodes[id].fs.Image(memfs.KeepUnsynced, 0), shardtest.Dir, nil)
	must(o.t, err)
	return len(report.References)
}

// writeRows returns the rows that it has added to the table, once every node has them.
func (o orders) writeRows(prefix string, txn *partition.Txn) (rows []string) {
	for i := range 5 {
		r := order(fmt.Sprint(prefix, i), "v")
		o.write(txn, r)
		rows = append(rows, r.ID)
	}
	time.Sleep(time.Second)
	return rows
}

func TestEveryReplicaWritesOnceAndKeepsItThroughAPowerCut(t *testing.T) {
	withTunedOrders(t, stageAll, func(o orders) {
		txn := partition.Txn{ProducerID: 1, Number: 1}
		tellOrders(o, partition.BeginTxn, txn)
		time.Sleep(time.Second) // A replica stages nothing until it has applied its settings.
		want := slices.Concat(o.writeRows("plain", nil), o.writeRows("transactional", &txn))
		for _, id := range three {
			if got, size := o.segments[id].Stats(), o.machine(id).Log().Size(); got.AdoptedBytes != size || got.Writes > 0 || o.references(id) != len(want) {
				t.Errorf("node %d has %d bytes and %d references, and counts %+v", id, size, o.references(id), got)
			}
		}
		tellOrders(o, partition.EndTxn, partition.Marker{Txn: txn, Commit: true})
		for _, id := range three {
			o.kill(id, memfs.DropUnsynced)
		}
		for _, id := range three {
			o.start(id)
		}
		for _, id := range three {
			o.await("the rows came back", func() bool { return slices.Equal(o.table(id), want) })
		}
	})
}

// The release that came before staging cannot read a reference, and opens any directory whose format has not been raised.
func TestNoReferenceIsJournaledWhileANodeCanBeRolledBack(t *testing.T) {
	v := releases{runs: [5]uint16{1: shard.Rules2, 2: shard.Rules2}}
	tune := func(c *cluster.Config) {
		v.tune(c)
		stageAll(c)
	}
	withTunedOrders(t, tune, func(o orders) {
		offerRules := func() {
			o.nodes[1].OfferRules(ordersSpec.ID, o.nodes[1].Replica(ordersSpec.ID).Status().Applied, three)
		}
		wantReferences := func(prefix string, want bool) {
			t.Helper()
			o.writeRows(prefix, nil)
			for _, id := range three {
				if n, raised := o.references(id), v.recorded[id] == shard.Rules2; n > 0 != want || raised != want {
					t.Fatalf("%s, node %d has %d references and format %d", prefix, id, n, v.recorded[id])
				}
			}
		}
		offerRules()
		wantReferences("with one node to go", false)
		v.restart(o.rig, 3, shard.Rules2)
		wantReferences("before the new rules", false)
		offerRules()
		wantReferences("afterwards", true)
	})
}
