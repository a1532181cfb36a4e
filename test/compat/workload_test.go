package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/test/compat/driver"
)

// A workload uses a broker while faults strike it, and remembers what it was promised.
type workload struct {
	name   string
	step   func(round int) error // One unit of work. An error is a broken promise.
	verify func()                // Runs after the last step, with the broker healthy.
	rounds atomic.Int64
}

// A traffic is a set of running workloads.
type traffic struct {
	*broker
	workloads []*workload
	stopping  atomic.Bool
	wg        sync.WaitGroup
}

func (b *broker) startTraffic(pause time.Duration, workloads ...*workload) *traffic {
	tr := &traffic{broker: b, workloads: workloads}
	for _, w := range workloads {
		tr.wg.Go(func() {
			for ctx := b.t.Context(); !tr.stopping.Load() && ctx.Err() == nil; time.Sleep(pause) {
				// A failed test does not wait for this goroutine, which may be stuck.
				if err := w.step(int(w.rounds.Load())); err != nil && ctx.Err() == nil {
					b.t.Errorf("%s: %v", w.name, err)
					return
				}
				w.rounds.Add(1)
			}
		})
	}
	return tr
}

// awaitProgress waits until each workload has begun and finished a new step.
func (tr *traffic) awaitProgress() {
	tr.t.Helper()
	for _, w := range tr.workloads {
		want := w.rounds.Load() + 2
		eventually(tr.t, func() error { return need(tr.t.Failed() || w.rounds.Load() >= want, "%s makes no progress", w.name) })
	}
	if tr.t.Failed() {
		tr.t.FailNow()
	}
}

func (tr *traffic) stopAndVerify() {
	tr.awaitProgress()
	tr.stopping.Store(true)
	tr.wg.Wait()
	for _, w := range tr.workloads {
		tr.t.Logf("%s: %d rounds", w.name, w.rounds.Load())
		w.verify()
	}
}

// expectInPlace checks that each of seen is in the log, at the same offset.
func (b *broker) expectInPlace(what string, seen, log []record) {
	b.t.Helper()
	type place struct{ partition, offset int64 }
	stored := map[place]event{}
	for _, r := range log {
		stored[place{r.partition, r.offset}] = r.event
	}
	for _, r := range seen {
		if got := stored[place{r.partition, r.offset}]; got != r.event {
			b.t.Fatalf("%+v was %s, but that offset now holds %+v", r, what, got)
		}
	}
}

// idempotentWrites must all succeed, and stay once each at the offsets that
// were acknowledged. A Java consumer group reads along.
func (b *broker) idempotentWrites() *workload {
	topic, group := b.topic(6), b.name()
	cl, reader := b.client(), b.join(clientNamed("java"), topic, group)
	var sent []event
	var acked []record
	return &workload{
		name: "franz-go, read by a Java group",
		step: func(round int) error {
			events := makeEvents(fmt.Sprint(round), 50)
			records := toFranz(topic, events)
			err := cl.ProduceSync(b.t.Context(), records...).FirstErr()
			sent, acked = append(sent, events...), append(acked, fromFranz(records)...)
			return err
		},
		verify: func() {
			log := fromFranz(b.scan(topic))
			expectOnce(b.t, log, sent)
			b.expectInPlace("acknowledged", acked, log)
			b.awaitNoLag(group, topic)
			reader.stop()
			read, distinct := reader.records(), map[event]bool{}
			b.expectInPlace("read", read, log)
			for _, r := range read {
				distinct[r.event] = true
			}
			must(b.t, need(len(distinct) == len(sent), "the group read %d events of %d", len(distinct), len(sent)))
		},
	}
}

// clientWrites must all succeed, and be stored once each.
func (b *broker) clientWrites(name string) *workload {
	topic := b.topic(3)
	p := b.start(clientNamed(name), driver.Job{Op: driver.Produce, Topic: topic, Codec: "lz4"})
	var sent []event
	return &workload{
		name: name,
		step: func(round int) error {
			events := makeEvents(fmt.Sprint(round), 10)
			p.send(events)
			sent = append(sent, events...)
			return need(!p.exited(), "the producer has ended")
		},
		verify: func() {
			must(b.t, p.finish())
			expectOnce(b.t, fromFranz(b.scan(topic)), sent)
		},
	}
}

// repeatedWrites sends each event in three rounds, without idempotence.
func (b *broker) repeatedWrites() *workload {
	topic, cl := b.topic(3, dedupOn), b.client(kgo.DisableIdempotentWrite())
	var sent []event
	return &workload{
		name: "duplicates",
		step: func(round int) error {
			sent = append(sent, makeEvents(fmt.Sprint(round), 20)...)
			return cl.ProduceSync(b.t.Context(), toFranz(topic, sent[max(0, len(sent)-60):])...).FirstErr()
		},
		verify: func() { expectOnce(b.t, fromFranz(b.scan(topic)), sent) },
	}
}

// transactions commits two of three. One whose commit failed may have either outcome.
func (b *broker) transactions() *workload {
	const size = 10
	topic, id := b.topic(3), b.name()
	var cl *kgo.Client
	var committed []event
	var doubtful [][]event
	connect := func() { cl = b.client(kgo.TransactionalID(id), kgo.TransactionTimeout(20*time.Second)) }
	connect()
	attempt := func(events []event, outcome kgo.TransactionEndTry) (triedCommit bool, err error) {
		if err := cl.BeginTransaction(); err != nil {
			return false, err
		}
		if err := cl.ProduceSync(b.t.Context(), toFranz(topic, events)...).FirstErr(); err != nil {
			return false, err
		}
		return bool(outcome), cl.EndTransaction(b.t.Context(), outcome)
	}
	return &workload{
		name: "transactions",
		step: func(round int) error {
			for try := 0; b.t.Context().Err() == nil; try++ {
				events := makeEvents(fmt.Sprint(round, ".", try), size)
				triedCommit, err := attempt(events, round%3 != 0)
				if err == nil {
					if triedCommit {
						committed = append(committed, events...)
					}
					break
				}
				if b.t.Context().Err() != nil {
					break
				}
				if b.t.Logf("transaction %d: %v", round, err); triedCommit {
					doubtful = append(doubtful, events)
				}
				cl.Close()
				time.Sleep(200 * time.Millisecond)
				connect()
			}
			return nil
		},
		verify: func() {
			eventually(b.t, func() error {
				stable, ends := b.offsets(topic, b.admin.ListCommittedOffsets), b.ends(topic)
				return need(slices.Equal(stable, ends), "the stable offsets stick at %v of %v", stable, ends)
			})
			log := fromFranz(b.scan(topic))
			for _, events := range doubtful {
				if slices.ContainsFunc(log, func(r record) bool { return r.event == events[0] }) {
					committed = append(committed, events...)
				}
			}
			expectOnce(b.t, log, committed)
		},
	}
}

// idCommits uses an ID set through every node. A committed ID is never open again.
func (b *broker) idCommits() *workload {
	const exists = 4
	var calls int
	ask := func(op string, ids []string) (statuses []int) {
		for ctx := b.t.Context(); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			calls++
			statuses, err := postIDs(ctx, b.nodes[calls%len(b.nodes)].URL()+"/v1/ids/default/"+op, ids)
			if err == nil && len(statuses) == len(ids) && !slices.Contains(statuses, 0) {
				return statuses
			}
		}
		return nil
	}
	idsOf := func(round int) []string { return strings.Fields(fmt.Sprintf("a%[1]d b%[1]d c%[1]d d%[1]d", round)) }
	expectExist := func(op string, round int) error {
		statuses := ask(op, idsOf(round))
		return need(slices.Equal(statuses, []int{exists, exists, exists, exists}), "%s of the IDs of round %d gives %v", op, round, statuses)
	}
	w := &workload{name: "IDs"}
	w.step = func(round int) error {
		if err := expectExist("commit", round); err != nil {
			return err
		}
		return errors.Join(expectExist("lock", round), expectExist("check", round/2))
	}
	w.verify = func() {
		for round := range int(w.rounds.Load()) {
			must(b.t, expectExist("check", round))
		}
	}
	return w
}

func postIDs(ctx context.Context, url string, ids []string) ([]int, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	body, err := json.Marshal(map[string]any{"ids": ids, "owner": "suite"})
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var answer struct{ Status []int }
	err = json.NewDecoder(resp.Body).Decode(&answer)
	return answer.Status, err
}
