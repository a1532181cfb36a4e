package sim

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/meta"
	"github.com/oncelog/oncelog/internal/partition"
	"github.com/oncelog/oncelog/internal/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/vfs"
)

// A replica goes down holding a key and an open transaction. The others delete the key, abort
// the transaction, and compact away the tombstone and the marker. If the replica then caught up
// from their log's remains, the key would return, and the producer's next commit would commit both.
func TestAReplicaThatMissedACompactedTombstoneAndAbortMarkerLeads(t *testing.T) {
	simulate(t, 0, func(w *world) {
		w.eventually(w.settled)
		part := w.createTopic("kv", 1, compacted)[0]
		p, absent := w.running()[0], w.nodes[2]
		put := func(in *partition.Txn, key string, value []byte) {
			w.t.Helper()
			_, err := p.Append(ctx, part, &partition.AppendRequest{Records: []record.Record{{Key: []byte(key), Value: value}}, Txn: in})
			w.check(err)
		}
		producer, err := p.InitTxnProducer(ctx, "producer", 10*time.Minute, nil)
		w.check(err)
		begin := func(number uint64) *partition.Txn {
			w.check(p.AddToTxn(ctx, "producer", producer, []broker.Partition{part}, nil))
			return &partition.Txn{ProducerID: producer.ID, Epoch: producer.Epoch, Number: number}
		}

		put(nil, "deleted", []byte("old"))
		put(begin(1), "aborted", []byte("never"))
		time.Sleep(time.Second)
		w.check(absent.process.Load().Driver().Checkpoint(ctx))
		w.crash(vfs.DropUnsynced, absent)
		time.Sleep(2 * time.Second)

		put(nil, "deleted", nil)
		w.check(p.EndTxn(ctx, "producer", producer, false))
		filler := bytes.Repeat([]byte("x"), 300)
		w.eventually(func() error {
			put(nil, "filler", filler)
			for _, survivor := range w.running() {
				// Offsets 0 to 3 are the key, the aborted record, the tombstone and the marker.
				if first := w.firstBatch(survivor, part); first <= 3 {
					return fmt.Errorf("node %d still has offset %d", survivor.NodeID(), first)
				}
			}
			return nil
		})
		for range 50 { // Push those entries out of the leader's memory too.
			put(nil, "filler", filler)
		}
		put(begin(2), "committed", []byte("yes"))
		w.check(p.EndTxn(ctx, "producer", producer, true))
		time.Sleep(time.Second)

		w.mustStart(absent)
		w.check(p.Move(ctx, meta.Move{Shard: part.Shard, To: []shard.NodeID{3, 1, 2}}))
		returned := absent.process.Load()
		w.eventually(func() error {
			if !returned.Driver().Replica(part.Shard).Status().Leading {
				return errors.New("the replica that was down does not lead")
			}
			return nil
		})
		want := map[string]string{"filler": string(filler), "committed": "yes"}
		if got := w.read(returned, part).latest(); !maps.Equal(got, want) {
			w.t.Errorf("the new leader has %.20q", got)
		}
		if returned.member.Driver().Stats().SnapshotsInstalled == 0 {
			w.t.Error("the replica caught up without a snapshot, so nothing was proved")
		}
		w.agreed(part, true)
	})
}
