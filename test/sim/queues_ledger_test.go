package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/model/record"
)

// ledger is what the clients of queues did and were told. The history's lock guards it.
// It knows of a queue only what its clients can, and who led each partition when.
type ledger struct {
	*history
	clocksStep bool
	parts      map[string][]broker.Partition // by topic

	records      map[place]record.Record // acknowledged, given out or read
	acknowledged map[string]bool         // IDs
	uncommitted  map[string]bool         // values of transactions that nobody has asked to commit
	sessions     map[uint64]bool
	jobs         map[jobName]*job
	leases       map[string]*lease // by receipt
	abandoned    []*lease          // by workers that may yet wake up
}

// jobName is a record in a queue.
type jobName struct {
	queue string
	place
}

func (n jobName) String() string {
	return fmt.Sprintf("offset %d of %s in queue %s", n.offset, n.partition, n.queue)
}

type job struct {
	jobName
	leases  []*lease
	revival *revival

	// Found at the end.
	outputs []string // the receipts that they were written under
	letters int
	dead    *broker.DeadJob
}

// revival is the call that retried a dead job. It has not ended if its outcome is unknown.
type revival struct {
	began, ended time.Time
	copied, done bool // the job had its dead letter, and the call found it dead
}

// within reports whether the revival may have happened between two times.
func (r *revival) within(from, to time.Time) bool {
	return r != nil && !r.began.After(to) && (r.ended.IsZero() || !r.ended.Before(from))
}

// lease is one delivery of a job. It was granted between asked and got.
type lease struct {
	broker.Job
	of         *job
	asked, got time.Time
	// first and last are who led the partition at those times.
	first, last reign
	until       time.Time // it does not time out before this
	// sent has when each action was first sent, and answered when it was first confirmed.
	sent, answered map[broker.Action]time.Time
	letGo          time.Time // when the first that ends a lease was sent
	accepted       bool      // as found at the end
}

// held returns the time up to which a worker could count on its lease, short of a new leader.
func (d *lease) held() time.Time {
	if !d.letGo.IsZero() && d.letGo.Before(d.until) {
		return d.letGo
	}
	return d.until
}

// precedes reports whether d was surely granted before another.
func (d *lease) precedes(other *lease) bool { return d.got.Before(other.asked) }

// reign is one leader's term. The zero value is none.
type reign struct {
	leader *process
	term   uint64
}

func (r reign) lastsTo(later reign) bool { return r.leader != nil && r == later }

func (w *world) reignOf(part broker.Partition) (newest reign) {
	for _, p := range w.running() {
		r := p.Driver().Replica(part.Shard)
		if r == nil {
			continue
		}
		status := r.Status()
		if status.Term > newest.term {
			newest = reign{term: status.Term}
		}
		if status.Leading && status.Term == newest.term {
			newest.leader = p
		}
	}
	return newest
}

func (l *ledger) reignsOf(topic string) (reigns []reign) {
	for _, part := range l.parts[topic] {
		reigns = append(reigns, l.reignOf(part))
	}
	return reigns
}

func (l *ledger) appended(topic string, records []record.Record, results []record.Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, r := range records {
		if r.ID != "" {
			l.acknowledged[r.ID] = true
		}
		if results[i].Duplicate {
			l.count("duplicates", 1)
			continue
		}
		r.Partition, r.Offset = results[i].Partition, results[i].Offset
		l.sawRecord(topic, r)
	}
}

// sawRecord needs the lock.
func (l *ledger) sawRecord(topic string, r record.Record) place {
	at := place{l.parts[topic][r.Partition], r.Offset}
	if before, ok := l.records[at]; ok && string(before.Value) != string(r.Value) {
		l.t.Errorf("offset %d of %s held %s, and then %s", at.offset, at.partition, before.Value, r.Value)
	}
	if l.uncommitted[string(r.Value)] {
		l.t.Errorf("offset %d of %s came to light, though its transaction had not committed", at.offset, at.partition)
	}
	l.records[at] = r
	return at
}

// job needs the lock.
func (l *ledger) job(queue, topic string, r record.Record) *job {
	return l.jobAt(jobName{queue, l.sawRecord(topic, r)})
}

func (l *ledger) jobAt(name jobName) *job {
	if l.jobs[name] == nil {
		l.jobs[name] = &job{jobName: name}
	}
	return l.jobs[name]
}

// receiving notes that a receive begins, and returns the function that notes its jobs.
func (l *ledger) receiving(q broker.Queue) func(*broker.Jobs) {
	asked, first := time.Now(), l.reignsOf(q.Topic)
	return func(jobs *broker.Jobs) {
		last := l.reignsOf(q.Topic)
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, given := range jobs.Jobs {
			d := &lease{
				Job: given, of: l.job(q.Name, q.Topic, given.Record), asked: asked, got: time.Now(), until: asked.Add(jobs.Lease),
				first: first[given.Record.Partition], last: last[given.Record.Partition],
				sent: map[broker.Action]time.Time{}, answered: map[broker.Action]time.Time{},
			}
			if l.leases[d.Receipt] != nil {
				l.t.Errorf("%s was given out twice under one receipt", d.of)
			}
			d.of.leases, l.leases[d.Receipt] = append(d.of.leases, d), d
		}
	}
}

// settling notes that an action is about to be sent, and returns the function that notes its verdict.
func (l *ledger) settling(receipt string, action broker.Action) func(error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	d, began := l.leases[receipt], time.Now()
	if d.sent[action].IsZero() {
		d.sent[action] = began
	}
	ends := action != broker.Extend && d.letGo.IsZero()
	if ends {
		d.letGo = began
	}
	return func(verdict error) {
		now := l.reignOf(d.of.partition)
		l.mu.Lock()
		defer l.mu.Unlock()
		switch {
		case verdict == nil && action == broker.Extend:
			d.until = began.Add(leaseLength)
			l.count("leases extended", 1)
		case verdict == nil && d.answered[action].IsZero():
			d.answered[action] = time.Now()
		case errors.Is(verdict, fault.LeaseLost) && (ends || d.letGo.IsZero()) && time.Now().Before(d.until) && d.first.lastsTo(now):
			l.t.Errorf("a lease on %s ended early: %v\n%s", d.of, verdict, l.story(d.of))
		}
	}
}

// story tells what happened to some jobs, for a failure's message.
func (l *ledger) story(jobs ...*job) (text string) {
	when := func(t time.Time) string {
		if t.IsZero() {
			return "never"
		}
		return fmt.Sprintf("%.3f", t.Sub(l.began).Seconds())
	}
	for _, j := range jobs {
		text += fmt.Sprintf("%s, with %d dead letters and %d outputs, listed as dead: %v\n", j, j.letters, len(j.outputs), j.dead != nil)
		for _, d := range j.leases {
			text += fmt.Sprintf("  attempt %d from %s..%s in terms %d..%d, until %s", d.Attempt, when(d.asked), when(d.got), d.first.term, d.last.term, when(d.until))
			for i, name := range []string{"accept", "retry", "reject", "extend", "give back"} {
				if action := broker.Accept + broker.Action(i); !d.sent[action].IsZero() {
					text += fmt.Sprintf(", %s %s..%s", name, when(d.sent[action]), when(d.answered[action]))
				}
			}
			text += "\n"
		}
		if r := j.revival; r != nil {
			text += fmt.Sprintf("  retried as dead %s..%s: %v\n", when(r.began), when(r.ended), r.done)
		}
	}
	return text
}
