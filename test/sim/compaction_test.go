package sim

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// A replica goes down holding a key and an open transaction. The others delete the key, abort
// the transaction, and compact away the tombstone and the marker. If the replica then caught up
// from their log's remains, the key would return, and the producer's next commit would commit both.
func TestAReplicaThatMissedACompactedTombstoneAndAbortMarkerLeads(t *testing.T) {
	simulate(t, 0, func(w *world) {
		w.eventually(w.settled)
		part := w.createTopic("kv", 1, compacted)[0]
		p, absent := w.running()[0], w.nodes[2]
		put := func(key string, value []byte) {
			w.t.Helper()
			_, err := p.Append(ctx, part, &partition.AppendRequest{Records: []record.Record{{Key: []byte(key), Value: value}}})
			w.check(err)
		}
		leader := func(id shard.ID) *process { return w.nodes[p.Driver().Leader(id).Node-1].process.Load() }
		coordinator := func() *process { return leader(p.View().TxnShard("producer")) }
		producer, err := coordinator().InitTxnProducer(ctx, "producer", 10*time.Minute, nil)
		w.check(err)
		sequence := int32(0)
		putInTxn := func(key, value string) {
			w.check(coordinator().AddToTxn(ctx, "producer", producer, []broker.Partition{part}, nil))
			data := batch.Build(nil, []record.Record{{Key: []byte(key), Value: []byte(value)}}, batch.Options{
				Now: time.Now(), Producer: &batch.Producer{ID: producer.ID, Epoch: producer.Epoch, Sequence: sequence, Transactional: true},
			})
			sequence++
			driver, done := leader(part.Shard).Driver(), make(chan error, 1)
			driver.Replica(part.Shard).Machine().(*partition.Partition).Produce(ctx, data, shard.CompletionFunc(func(_ any, err error) { done <- err }))
			driver.Commit()
			w.check(<-done)
		}

		put("deleted", []byte("old"))
		putInTxn("aborted", "never")
		time.Sleep(time.Second)
		w.check(absent.process.Load().Driver().Checkpoint(ctx))
		w.crash(memfs.DropUnsynced, absent)
		time.Sleep(2 * time.Second)

		put("deleted", nil)
		w.check(coordinator().EndTxn(ctx, "producer", producer, false))
		filler := bytes.Repeat([]byte("x"), 300)
		w.eventually(func() error {
			put("filler", filler)
			for _, survivor := range w.running() {
				// Offsets 0 to 3 are the key, the aborted record, the tombstone and the marker.
				log := survivor.Driver().Replica(part.Shard).Machine().(*partition.Partition).Log()
				err := log.Scan(0, 4, func(b batch.Batch) error {
					if b.BaseOffset() < 4 {
						return fmt.Errorf("node %d still has offset %d", survivor.NodeID(), b.BaseOffset())
					}
					return nil
				})
				if err != nil {
					return err
				}
			}
			return nil
		})
		for range 50 { // Push those entries out of the leader's memory too.
			put("filler", filler)
		}
		putInTxn("committed", "yes")
		w.check(coordinator().EndTxn(ctx, "producer", producer, true))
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
