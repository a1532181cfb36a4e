package sim

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
)

const (
	queueActs = 7

	eventsTopic  = "events" // deduplicates, and deletes what its queues have settled
	latestTopic  = "latest" // is compacted
	outputTopic  = "output"
	lettersTopic = "dlq.jobs"

	orderedQueue = "ordered" // keeps order by key, and has dead letters
	looseQueue   = "loose"

	attemptsMax = 3
	leaseLength = time.Second
	backoff     = 300 * time.Millisecond
)

var jobQueues = []broker.Queue{
	{Name: orderedQueue, Topic: eventsTopic}, {Name: orderedQueue, Topic: latestTopic}, {Name: looseQueue, Topic: eventsTopic},
}

// TestQueues kills workers and nodes, and holds what the workers were told to what a queue promises.
func TestQueues(t *testing.T) {
	story := func(w *world) {
		w.eventually(w.settled)
		l := newLedger(w)
		l.clients = []func(call) error{l.produce, l.produce, l.produceInTxn, l.workByHand, l.workByHand, l.workByHand, l.workInPool, l.settleLate, l.retryDead}
		stop := l.run()
		defer stop()
		x := newNemesis(w)
		for _, m := range mischiefs {
			if m.name == "clock step" && !l.clocksStep || w.alone && !slices.Contains(diskMischiefs, m.name) {
				continue
			}
			x.only = append(x.only, m.name)
		}
		x.rampage(queueActs)
		stop()
		l.verifyQueues()
	}
	simulateSeeds(t, func(seed uint64) shape { return shape{alone: seed%5 == 4} }, story,
		"duplicates", "aborted appends", "workers killed", "leases extended", "late settlements refused", "jobs accepted", "jobs dead", "outputs",
		"dead letters", "dead jobs retried", "backoffs", "leases in one term", "jobs behind their key", "jobs compacted away", "records trimmed behind queues")
}

func newLedger(w *world) *ledger {
	l := &ledger{
		history: &history{world: w, reach: w.replicas()}, clocksStep: w.seed%4 == 1, parts: map[string][]broker.Partition{},
		records: map[place]record.Record{}, acknowledged: map[string]bool{}, uncommitted: map[string]bool{}, sessions: map[uint64]bool{},
		jobs: map[jobName]*job{}, leases: map[string]*lease{},
	}
	l.parts[eventsTopic] = w.createTopic(eventsTopic, 2, settings.Values{
		"segment.bytes": "600", "dedup.window.ms": "30d", "retention.ms": "500", "retention.cursors": []string{"wait", "consume"}[w.seed%2],
	})
	l.parts[latestTopic] = w.createTopic(latestTopic, 1, compacted)
	l.parts[outputTopic] = w.createTopic(outputTopic, 1, nil)
	l.parts[lettersTopic] = w.createTopic(lettersTopic, 1, settings.Values{settings.DeadLetterEnable: "true"})

	values := settings.Values{
		"share.delivery.count.limit": fmt.Sprint(attemptsMax), "share.record.lock.duration.ms": fmt.Sprint(leaseLength.Milliseconds()),
		"share.retry.backoff.ms": fmt.Sprint(backoff.Milliseconds()),
	}
	p := w.running()[0]
	alter := func(name string) error {
		return p.AlterQueue(ctx, name, broker.Alteration{Changes: meta.Changes(values)})
	}
	w.eventually(func() error { return alter(looseQueue) })
	values["share.ordering"], values[settings.DeadLetterTopic] = "key", lettersTopic
	w.eventually(func() error { return alter(orderedQueue) })
	for _, q := range jobQueues {
		w.eventually(func() error {
			_, err := p.OpenQueue(ctx, q.Name, q.Topic, record.Position{})
			return err
		})
	}
	return l
}

// someRecords returns a few records for one topic. Their keys are few, and other clients send the same IDs.
func (l *ledger) someRecords(c call) (topic string, records []record.Record) {
	topic = []string{eventsTopic, latestTopic}[c.random.IntN(2)]
	for i := range 1 + c.random.IntN(2) {
		r := record.Record{Key: fmt.Append(nil, "key", c.random.IntN(6)), Value: fmt.Appendf(nil, "%s/%d", c.name, i), Partition: broker.AnyPartition}
		if topic == eventsTopic {
			r.ID = c.recent(100*time.Millisecond, 10)
		}
		records = append(records, r)
	}
	return topic, records
}

func (l *ledger) produce(c call) error {
	name, records := l.someRecords(c)
	topic, err := c.Topic(c.ctx, name)
	if err != nil {
		return err
	}
	results, err := c.AppendRouted(c.ctx, topic, records, true)
	if err == nil {
		l.appended(name, records, results)
	}
	return err
}

func (l *ledger) produceInTxn(c call) error {
	name, records := l.someRecords(c)
	topic, err := c.Topic(c.ctx, name)
	if err != nil {
		return err
	}
	mark := func(uncommitted bool) {
		c.locked(func() {
			for _, r := range records {
				l.uncommitted[string(r.Value)] = uncommitted
			}
		})
	}
	mark(true)
	session := l.sessionOf(c)
	prepared, results, err := c.PrepareTxn(c.ctx, session, []broker.TxnAppend{{Topic: topic, Records: records}}, nil)
	if err != nil {
		return err
	}
	time.Sleep(time.Second >> c.random.IntN(8))
	if c.random.IntN(2) == 0 {
		c.count("aborted appends", 1)
		return c.AbortSession(c.ctx, session)
	}
	mark(false)
	committed, err := c.CommitTxn(c.ctx, prepared)
	if committed {
		l.appended(name, records, results[0])
	}
	return err
}

func (l *ledger) sessionOf(c call) uint64 {
	session := uint64(1 + c.client)
	c.locked(func() { l.sessions[session] = true })
	return session
}

// retryDead is an operator who at times retries a dead record, but none twice.
func (l *ledger) retryDead(c call) error {
	if c.random.IntN(3) > 0 {
		return nil
	}
	name := jobQueues[c.random.IntN(len(jobQueues))].Name
	page, err := c.DeadJobs(c.ctx, broker.QueueScope{Name: name}, "", 0)
	if err != nil || len(page.Jobs) == 0 {
		return err
	}
	dead := page.Jobs[c.random.IntN(len(page.Jobs))]
	r := &revival{began: time.Now(), copied: dead.Copied}
	var j *job
	c.locked(func() {
		if j = l.job(name, dead.Topic, dead.Record); j.revival == nil {
			j.revival = r
		}
	})
	if j.revival != r {
		return nil
	}
	count, err := c.RetryDead(c.ctx, broker.QueueScope{Name: name, Topic: dead.Topic, Partition: &dead.Record.Partition}, []int64{dead.Record.Offset})
	if err == nil {
		c.locked(func() { r.ended, r.done = time.Now(), count == 1 })
		c.count("dead jobs retried", int(count))
	}
	return err
}

// drain ends what was left open, and works until no queue has anything left but dead records that have their letters.
func (l *ledger) drain() {
	l.eventually(func() error {
		patient, cancel := context.WithTimeout(ctx, operatorsPatience)
		defer cancel()
		p := l.running()[0]
		for session := range l.sessions {
			if err := p.AbortSession(patient, session); err != nil {
				return err
			}
			delete(l.sessions, session)
		}
		// No append or transaction may come to light after the counts.
		for _, part := range slices.Concat(l.parts[eventsTopic], l.parts[latestTopic], l.parts[outputTopic]) {
			ends, err := p.Tell(patient, part)
			if err != nil {
				return err
			}
			if r := p.Driver().Replica(part.Shard); ends.Stable < ends.High || r != nil && r.Machine().(*partition.Partition).Stats().OpenTxns > 0 {
				time.Sleep(time.Second)
				return fmt.Errorf("%s has an open transaction", part)
			}
		}
		for _, q := range jobQueues {
			if err := (&desk{ledger: l, via: p, queue: q}).finishAll(patient); err != nil {
				return err
			}
		}
		for _, name := range []string{orderedQueue, looseQueue} {
			info, err := p.DescribeQueue(patient, name)
			if err != nil {
				return err
			}
			silent := slices.ContainsFunc(info.Topics, func(t broker.QueueTopic) bool { return t.Silent() > 0 })
			if silent || info.Waiting+info.InFlight+info.Retrying+info.DeadLettersDue > 0 {
				return fmt.Errorf("queue %s is not done: %+v", name, info.Topics)
			}
		}
		return nil
	})
}
