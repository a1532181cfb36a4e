package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
)

// compacted makes the cleaner drop tombstones and markers within seconds.
var compacted = settings.Values{
	"cleanup.policy": "compact", "segment.bytes": "600", "min.cleanable.dirty.ratio": "0",
	"max.compaction.lag.ms": "500", "delete.retention.ms": "100",
}

// history is what clients did and were told.
type history struct {
	*world
	trimmed, dedup, kv broker.Partition
	pair               []broker.Partition // of the topic that transactions write to
	queue              *queue
	spread             *spread
	clients            []func(call) error
	reach              int // how many of the nodes the clients pick from

	mu      sync.Mutex
	stored  map[place]string // acknowledged or read
	ids     map[string]bool  // acknowledged by dedup
	txns    map[string]bool  // committed
	values  map[string]*keyHistory
	idCalls []porcupine.Operation
	trimTo  int64 // the most that was asked
}

type place struct {
	partition broker.Partition
	offset    int64
}

// keyHistory is the values that a key may have. The empty one is a tombstone.
type keyHistory struct {
	acknowledged string
	unsure       []string
}

func (w *world) createTopic(name string, partitions int32, values settings.Values) (parts []broker.Partition) {
	w.eventually(func() error {
		p := w.running()[0]
		_, _, err := p.CreateTopic(ctx, broker.NewTopic{Name: name, Partitions: partitions, Replicas: w.replicas(), Settings: values})
		if err != nil && !errors.Is(err, fault.TopicExists) {
			return err
		}
		topic, err := p.Topic(ctx, name)
		if err == nil {
			parts = broker.PartitionsOf(topic)
		}
		return err
	})
	return parts
}

func newHistory(w *world) *history {
	w.eventually(w.settled)
	h := &history{world: w, clients: clients, reach: nodesMax, stored: map[place]string{}, ids: map[string]bool{}, txns: map[string]bool{}, values: map[string]*keyHistory{}}
	h.trimmed = w.createTopic("trimmed", 1, settings.Values{"segment.bytes": "4000"})[0]
	h.dedup = w.createTopic("dedup", 1, settings.Values{"segment.bytes": "2000", "dedup.window.ms": "30d"})[0]
	h.pair = w.createTopic("pair", 2, settings.Values{"segment.bytes": "2000"})
	h.kv = w.createTopic("kv", 1, compacted)[0]
	h.queue = newQueue(w)
	h.spread = newSpread(w, 3, "any")
	_, err := w.running()[0].EnsureIDSet(ctx, idSet, broker.IDSetOptions{LockTimeout: time.Hour, Shards: 2})
	w.check(err)
	w.eventually(w.settled)
	return h
}

// call is one operation of one client, through one node.
type call struct {
	*history
	*process
	ctx    context.Context
	random *rand.Rand
	client int
	name   string // unique
}

var clients = []func(call) error{
	call.appendPlain, call.appendPlain, call.readAndTrim, call.appendWithID, call.appendWithID,
	call.transact, call.setKey, call.useID, call.useID, call.useID,
	call.enqueue, call.useCursor, call.useCursor, call.consume, call.consume, call.consume,
	call.sendAsRivals, call.sendInTxn,
}

// run starts the clients, and returns the function that stops them.
func (h *history) run() (stop func()) {
	life, end := context.WithCancel(ctx)
	var wg sync.WaitGroup
	for i, client := range h.clients {
		random := rand.New(rand.NewPCG(h.seed, uint64(100+i)))
		wg.Go(func() {
			for serial := 0; life.Err() == nil; serial++ {
				time.Sleep(time.Duration(random.Int64N(int64(300 * time.Millisecond))))
				p := h.nodes[random.IntN(h.reach)].process.Load()
				if p == nil || !p.View().Ready() {
					continue
				}
				brief, cancel := context.WithTimeout(ctx, 2*time.Second)
				if err := client(call{h, p, brief, random, i, fmt.Sprintf("%d.%d", i, serial)}); err == nil {
					h.count("acknowledged", 1)
				} else {
					h.count("failed: "+string(fault.CodeOf(err)), 1)
				}
				cancel()
			}
		})
	}
	return sync.OnceFunc(func() {
		end()
		wg.Wait()
	})
}

// saw records that a value is at an offset, as it must be for ever.
func (h *history) saw(p broker.Partition, offset int64, value []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if before, ok := h.stored[place{p, offset}]; ok && before != string(value) {
		h.t.Errorf("offset %d of %s held %.20q, and then %.20q", offset, p, before, value)
	}
	h.stored[place{p, offset}] = string(value)
}

func (c call) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c call) append(p broker.Partition, r record.Record) (record.Result, error) {
	results, err := c.Append(c.ctx, p, &partition.AppendRequest{Records: []record.Record{r}})
	if err != nil {
		return record.Result{}, err
	}
	if !results[0].Duplicate && p != c.kv {
		c.saw(p, results[0].Offset, r.Value)
	}
	return results[0], nil
}

func (c call) appendPlain() error {
	_, err := c.append(c.trimmed, record.Record{Value: []byte(c.name + strings.Repeat(" ", c.random.IntN(1000)))})
	return err
}

// readAndTrim also checks that a read sees every write acknowledged before it.
func (c call) readAndTrim() error {
	known := int64(0)
	c.locked(func() {
		for at := range c.stored {
			if at.partition == c.trimmed {
				known = max(known, at.offset+1)
			}
		}
	})
	reply, err := partition.Read.Call(c.ctx, c.Driver(), c.trimmed.Shard, &partition.ReadRequest{From: max(known-5, 0), To: -1, SkipDeleted: true})
	if err != nil {
		return err
	}
	if reply.Ends.High < known {
		c.t.Errorf("a read through node %d ended at %d, after offset %d was acknowledged", c.NodeID(), reply.Ends.High, known-1)
	}
	for _, r := range reply.Records {
		c.saw(c.trimmed, r.Offset, r.Value)
	}
	if c.random.IntN(10) == 0 {
		c.locked(func() { c.trimTo = max(c.trimTo, known/2) })
		_, err = c.Truncate(c.ctx, c.trimmed, record.AtOffset(known/2), false)
	}
	return err
}

// recent returns one of a few names that change as time passes, so that clients collide.
func (c call) recent(every time.Duration, few int) string {
	return fmt.Sprint("id", int(time.Since(c.began)/every)+c.random.IntN(few))
}

func (c call) appendWithID() error {
	id := c.recent(300*time.Millisecond, 12)
	result, err := c.append(c.dedup, record.Record{ID: id, Value: []byte(c.name)})
	if err == nil {
		c.locked(func() { c.ids[id] = true })
	}
	if result.Duplicate {
		c.count("duplicates", 1)
	}
	return err
}

func (c call) transact() error {
	topic, err := c.Topic(c.ctx, c.pair[0].Topic)
	if err != nil {
		return err
	}
	records := []record.Record{{Partition: 0, Value: []byte(c.name)}, {Partition: 1, Value: []byte(c.name)}}
	results, err := c.Transact(c.ctx, []broker.TxnAppend{{Topic: topic, Records: records}}, nil)
	if err != nil {
		return err
	}
	c.locked(func() { c.txns[c.name] = true })
	c.count("transactions", 1)
	for _, r := range results[0] {
		c.saw(c.pair[r.Partition], r.Offset, []byte(c.name))
	}
	return nil
}

func (c call) setKey() error {
	key, value := c.recent(2*time.Second, 4), c.name
	r := record.Record{Key: []byte(key), Value: []byte(value)}
	if c.random.IntN(3) == 0 {
		r.Value, value = nil, ""
	}
	_, err := c.append(c.kv, r)
	c.locked(func() {
		if c.values[key] == nil {
			c.values[key] = new(keyHistory)
		}
		if k := c.values[key]; err == nil {
			k.acknowledged = value
		} else {
			k.unsure = append(k.unsure, value)
		}
	})
	return err
}
