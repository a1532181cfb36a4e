package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/internal/apiclient"
)

const (
	idBatch   = 1000
	idWorkers = 4
	idBytes   = 32
	manyIDs   = 30_000_000
	fewIDs    = 3_000_000
)

var (
	diskEach   = Metric{"disk for each ID", "B"}
	memoryEach = Metric{"memory for each ID", "B"}
)

func idRows() []Row {
	var rows []Row
	rows = append(rows, Row{
		Name: "ids-lock", Work: "new IDs in durable batches of 1,000: lock then commit, against one SET NX EX", Order: 200, Cold: true,
		Sides: []Side{
			{Name: "oncelog", Peer: oncelogPeer(1), Run: lockAtManyIDs},
			{Name: "oncelog-3m", Peer: oncelogPeer(1), Run: lockAtFewIDs},
			{Name: "redis", Peer: redisPeer, Run: setInRedis},
		},
		Targets: []Target{
			atLeast(Rate, 3, "redis"), atLeast(Rate, 0.7, "oncelog-3m"),
			atMost(diskEach, 24, ""), atMost(memoryEach, 6, ""), atMost(memoryEach, 0, "redis"),
		},
	})
	dedup := Side{Name: "oncelog", Peer: oncelogPeer(1), Topics: []string{"dedup.window.ms=86400000"}}
	rows = append(rows, Row{
		Name: "ids-produce", Work: "100 B records with IDs, in batches of 1,000 to one partition or stream", Order: 201,
		Sides:   []Side{dedup, {Name: "no-dedup", Peer: dedup.Peer}, {Name: "nats", Peer: natsPeer, Run: publishToNATS}},
		Run:     produceWithIDs,
		Targets: []Target{atLeast(Rate, 5, "nats"), atLeast(Rate, 0.5, "no-dedup")},
	})
	return rows
}

// idSource hands out IDs that look random and never repeat.
type idSource struct{ given atomic.Int64 }

// next returns a batch of IDs, idBytes each, one after another.
func (s *idSource) next() []byte {
	const digits = "0123456789abcdef"
	ids := make([]byte, idBatch*idBytes)
	n := uint64(s.given.Add(idBatch))
	for id := range slices.Chunk(ids, idBytes) {
		n--
		for i, x := 0, n*0x9e3779b97f4a7c15; i < idBytes/2; i, x = i+1, x>>4 {
			id[i], id[idBytes-1-i] = digits[x&15], digits[x&15]
		}
	}
	return ids
}

// idStore is a store under test: step stores one batch of new IDs durably.
// It outlives the trial that made it, so each call brings its own context.
type idStore struct {
	idSource
	step func(ctx context.Context, worker int, ids []byte) error
}

func (s *idStore) fill(t *Trial, held int) error {
	_, err := inParallel(idWorkers, func(worker int) (_ int64, err error) {
		for err == nil && s.given.Load() < int64(held) {
			err = s.step(t.Ctx, worker, s.next())
		}
		return 0, err
	})
	return err
}

func (s *idStore) measure(t *Trial) error {
	err := t.Repeat(idWorkers, func(worker int) (int64, error) { return idBatch, s.step(t.Ctx, worker, s.next()) })
	t.Report(memoryEach, t.values[Memory.Name]*1e6/float64(s.given.Load()))
	return err
}

// filledSet creates an ID set that holds so many IDs, and deletes it on cleanup.
func filledSet(t *Trial, held int) (*idStore, error) {
	c, err := client.Dial(t.Servers[0].URL())
	if err != nil {
		return nil, err
	}
	t.Cleanup(c.Close)
	set, err := c.IDSet(t.Ctx, "bench")
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() error { return c.DeleteIDSet(context.Background(), "bench") })
	store := &idStore{step: func(ctx context.Context, _ int, batch []byte) error {
		all, ids := string(batch), make([]string, idBatch)
		for i := range ids {
			ids[i] = all[i*idBytes : (i+1)*idBytes]
		}
		owner := ids[0]
		locked, err := set.Lock(ctx, owner, ids...)
		if err != nil {
			return err
		}
		committed, err := set.Commit(ctx, owner, ids...)
		if err == nil && (!allAre(locked, oncelog.IDLocked) || !allAre(committed, oncelog.IDExists) || len(committed.Unlocked) > 0) {
			err = errors.New("a new ID was not locked and then committed")
		}
		return err
	}}
	return store, store.fill(t, held)
}

func allAre(res oncelog.IDResult, want oncelog.IDStatus) bool {
	return len(res.Status) == idBatch && !slices.ContainsFunc(res.Status, func(s oncelog.IDStatus) bool { return s != want })
}

func lockAtFewIDs(t *Trial) error {
	t.Note("from 3 million held")
	store, err := filledSet(t, fewIDs)
	if err != nil {
		return err
	}
	return store.measure(t)
}

func lockAtManyIDs(t *Trial) error {
	t.Note("from 30 million held")
	store, err := once(t, func() (*idStore, error) { return filledSet(t, manyIDs) })
	if err != nil {
		return err
	}
	if err := store.measure(t); err != nil {
		return err
	}
	bytes, err := idDiskAtRest(t)
	t.Report(diskEach, float64(bytes)/float64(store.given.Load()))
	return err
}

// idDiskAtRest sizes the set's files once merging has ended and the files that it replaced
// are gone. The journal is left out: its size is capped, whatever the number of IDs.
func idDiskAtRest(t *Trial) (bytes int64, err error) {
	conn, err := apiclient.New(apiclient.Config{Addresses: t.Servers[0].URL()})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	service := apiclient.Stub(conn, oncelogv1connect.NewIDServiceClient)
	err = t.Retry(func() error {
		time.Sleep(500 * time.Millisecond)
		bytes = 0
		err := filepath.Walk(filepath.Join(t.Servers[0].DataDir(), "ids"), func(_ string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				bytes += info.Size()
			}
			return err
		})
		res, describeErr := service.DescribeIDSet(t.Ctx, &oncelogv1.DescribeIDSetRequest{Name: "bench"})
		if err = errors.Join(err, describeErr); err == nil && (res.Stats.GarbageBytes > 0 || res.Stats.DiskBytes != bytes) {
			err = fmt.Errorf("the set's files have not come to rest: %v", res.Stats)
		}
		return err
	})
	return bytes, err
}

// produceWithIDs keeps one topic for the row. If it deduplicates, it is first filled with IDs.
func produceWithIDs(t *Trial) error {
	type topic struct {
		idStore
		name  string
		value []byte
	}
	p, err := once(t, func() (p *topic, err error) {
		p = &topic{value: []byte{}}
		if p.name, err = t.Topic(1); err != nil {
			return nil, err
		}
		var clients [idWorkers]*kgo.Client
		for i := range clients {
			// With manual flushing, each worker's thousand records make exactly one batch.
			if clients[i], err = t.Client(kgo.DefaultProduceTopic(p.name), kgo.ManualFlushing()); err != nil {
				return nil, err
			}
		}
		p.step = func(ctx context.Context, worker int, ids []byte) error {
			var failure firstFailure
			records, headers, promise := make([]kgo.Record, idBatch), make([]kgo.RecordHeader, idBatch), failure.promise
			for i := range records {
				headers[i] = kgo.RecordHeader{Key: "id", Value: ids[i*idBytes : (i+1)*idBytes]}
				records[i].Value, records[i].Headers = p.value, headers[i:i+1]
				clients[worker].Produce(ctx, &records[i], promise)
			}
			err := clients[worker].Flush(ctx)
			return errors.Join(err, failure.err())
		}
		if len(t.Side.Topics) > 0 {
			t.Note("from %d million held", t.Size(manyIDs, fewIDs)/1e6)
			err = p.fill(t, t.Size(manyIDs, fewIDs))
		}
		p.value = payload(100)
		return p, err
	})
	if err != nil {
		return err
	}
	if err := p.measure(t); err != nil {
		return err
	}
	return t.ExpectStored(p.name, 1, p.given.Load())
}
