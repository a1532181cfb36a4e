package sim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
)

// verifyQueues checks the ledger once the faults and the clients have stopped.
func (l *ledger) verifyQueues() {
	l.eventually(l.settled)
	l.drain()
	l.findDead()
	kept := l.findRecords()
	l.findOutputs()
	l.findAcceptances()

	byKey := map[string][]*job{}
	for at, r := range l.records {
		for _, q := range jobQueues {
			if q.Topic != at.partition.Topic {
				continue
			}
			j := l.jobAt(jobName{q.Name, at})
			l.checkEnd(j, kept[at])
			l.checkLeases(j)
			if key := fmt.Sprintf("%v %s", at.partition, r.Key); q.Name == orderedQueue {
				byKey[key] = append(byKey[key], j)
			}
		}
	}
	for _, jobs := range byKey {
		slices.SortFunc(jobs, func(a, b *job) int { return int(a.offset - b.offset) })
		for i, earlier := range jobs {
			for _, later := range jobs[i+1:] {
				l.checkOrder(earlier, later)
			}
		}
	}
	l.checkIDs()
	l.checkRetention()
}

func (l *ledger) wrong(what string, jobs ...*job) {
	l.t.Helper()
	l.t.Errorf("%s: %s", what, l.story(jobs...))
}

func (l *ledger) findDead() {
	for _, name := range []string{orderedQueue, looseQueue} {
		l.eventually(func() error {
			page, err := l.running()[0].DeadJobs(ctx, broker.QueueScope{Name: name}, "", broker.JobsMax)
			if err != nil {
				return err
			}
			for _, dead := range page.Jobs {
				l.job(name, dead.Topic, dead.Record).dead = &dead
			}
			return nil
		})
	}
}

// findRecords returns the records that the topics still have. It follows findDead, so a dead one among them was listed.
func (l *ledger) findRecords() (kept map[place]bool) {
	kept = map[place]bool{}
	for _, part := range slices.Concat(l.parts[eventsTopic], l.parts[latestTopic]) {
		l.eventually(func() error { return l.readLeader(part, kept) })
	}
	return kept
}

// readLeader reads the replica that listed the dead records, since each compacts at its own pace.
func (l *ledger) readLeader(part broker.Partition, kept map[place]bool) error {
	leader := l.reignOf(part).leader
	if leader == nil {
		return fmt.Errorf("%s has no leader", part)
	}
	for _, r := range l.read(leader, part).records {
		kept[l.sawRecord(part.Topic, r)] = true
	}
	return nil
}

// findOutputs gives each job its outputs and dead letters.
func (l *ledger) findOutputs() {
	for _, r := range l.agreed(l.parts[outputTopic][0], false).records {
		j := l.leases[string(r.Value)].of
		j.outputs = append(j.outputs, string(r.Value))
		l.count("outputs", 1)
	}
	for _, r := range l.agreed(l.parts[lettersTopic][0], false).records {
		says := map[string]string{}
		for _, h := range r.Headers {
			says[strings.TrimPrefix(h.Key, "__dlq.errors.")] = string(h.Value)
		}
		index, badIndex := strconv.Atoi(says["partition"])
		offset, badOffset := strconv.ParseInt(says["offset"], 10, 64)
		l.check(errors.Join(badIndex, badOffset))
		l.jobAt(jobName{says["group"], place{l.parts[says["topic"]][index], offset}}).letters++
		l.count("dead letters", 1)
	}
}

// findAcceptances learns the outcome of the acceptances that got no answer. No lease is left,
// so accepting with a receipt now succeeds only if that was done before.
func (l *ledger) findAcceptances() {
	byQueue := map[string][]broker.Settlement{}
	for receipt, d := range l.leases {
		byQueue[d.of.queue] = append(byQueue[d.of.queue], broker.Settlement{Receipt: receipt, Action: broker.Accept})
	}
	for name, settlements := range byQueue {
		var verdicts []error
		l.eventually(func() (err error) {
			verdicts, err = l.running()[0].Settle(ctx, name, settlements)
			if i := slices.IndexFunc(verdicts, func(v error) bool { return v != nil && !errors.Is(v, fault.LeaseLost) }); i >= 0 {
				return verdicts[i]
			}
			return err
		})
		for i, verdict := range verdicts {
			d := l.leases[settlements[i].Receipt]
			switch d.accepted = verdict == nil; {
			case d.accepted && d.sent[broker.Accept].IsZero():
				l.wrong("a lease counts as accepted, which no worker asked for", d.of)
			case !d.accepted && !d.answered[broker.Accept].IsZero():
				l.wrong("an acceptance that was answered has been forgotten", d.of)
			}
		}
	}
}

// checkEnd wants a job accepted under one lease or else dead, with the outputs and dead letters that go with that.
func (l *ledger) checkEnd(j *job, kept bool) {
	var accepted, outputs []string
	for _, d := range j.leases {
		if d.accepted {
			accepted = append(accepted, d.Receipt)
		}
	}
	if hasOutput(l.records[j.place]) {
		outputs = accepted
	}
	if !slices.Equal(j.outputs, outputs) {
		l.wrong("a job's output and its acceptance did not happen together, once", j)
	}

	// A death whose record is retried or compacted away before it is copied has no letter.
	least, most := 0, 0
	if r := j.revival; r != nil {
		if most++; r.copied && (r.done || len(accepted) > 0) {
			least++
		}
	}
	switch {
	case len(accepted) > 1, len(accepted) == 1 && j.dead != nil:
		l.wrong("a job ended twice", j)
	case len(accepted) == 1:
		l.count("jobs accepted", 1)
	case j.dead == nil && !kept && l.superseded(j.place):
		most++
		l.count("jobs compacted away", 1)
	case j.dead != nil, j.letters > 0 && !kept: // Retention does not wait for a record that has its letter.
		least, most = least+1, most+1
		l.count("jobs dead", 1)
	default:
		l.wrong("a job is neither accepted nor dead", j)
	}
	if j.queue != orderedQueue {
		least, most = 0, 0
	}
	if j.letters < least || j.letters > most {
		l.wrong("a death does not have one dead letter", j)
	}
	if j.dead != nil && j.dead.Cause != "rejected" && j.dead.Attempts != attemptsMax {
		l.wrong(fmt.Sprintf("a job died after %d attempts", j.dead.Attempts), j)
	}
}

// superseded reports whether compaction may remove a record.
func (l *ledger) superseded(at place) bool {
	for other, r := range l.records {
		if at.partition.Topic == latestTopic && other.partition == at.partition && other.offset > at.offset && slices.Equal(r.Key, l.records[at].Key) {
			return true
		}
	}
	return false
}

// overlap reports whether two workers could both count on their leases, which one leader gave.
func overlap(a, b *lease) bool {
	return a.first.lastsTo(b.last) && b.first.lastsTo(a.last) && !a.got.After(b.got) && b.got.Before(a.held()) && b.got.Before(b.held())
}

// checkLeases holds each lease of a job to those before it.
func (l *ledger) checkLeases(j *job) {
	for _, a := range j.leases {
		if a.Attempt < 1 || a.Attempt > attemptsMax {
			l.wrong("a job had too many attempts", j)
		}
		for _, b := range j.leases {
			if a != b && overlap(a, b) {
				l.wrong("two leases overlap within a term", j)
			}
			if !a.precedes(b) {
				continue
			}
			oneTerm, revived := a.first.lastsTo(b.last), j.revival.within(a.asked, b.got)
			if oneTerm {
				l.count("leases in one term", 1)
			}
			switch {
			case a.accepted || !a.answered[broker.Accept].IsZero():
				l.wrong("a job was given out after its acceptance", j)
			case revived:
			case !a.answered[broker.Reject].IsZero():
				l.wrong("a job was given out after its rejection", j)
			case b.Attempt <= a.Attempt && a.sent[broker.GiveBack].IsZero():
				l.wrong("an attempt was not counted", j)
			case !a.answered[broker.Retry].IsZero() && (oneTerm || !l.clocksStep): // A new leader cannot tell a small step from time that passed.
				if l.count("backoffs", 1); b.got.Sub(a.sent[broker.Retry]) < backoff<<(a.Attempt-1) {
					l.wrong("a job was given out before its backoff was over", j)
				}
			}
		}
	}
}

// checkOrder takes two jobs of one key. Only a retry of the earlier one, when it was dead, may bring it after the later.
func (l *ledger) checkOrder(earlier, later *job) {
	for _, a := range earlier.leases {
		for _, b := range later.leases {
			ended := a.asked
			if a.accepted {
				ended = a.sent[broker.Accept]
			}
			switch {
			case overlap(a, b) || overlap(b, a):
				l.wrong("two jobs of a key were in flight at once", earlier, later)
			case b.got.Before(ended) && !earlier.revival.within(b.asked, a.got):
				l.wrong("a key's order was broken", earlier, later)
			case a.Attempt > 1 && a.precedes(b):
				l.count("jobs behind their key", 1)
			}
		}
	}
}

// checkIDs wants each event that was sent, however often, to be one record. checkEnd has followed those.
func (l *ledger) checkIDs() {
	stored := map[string]int{}
	for _, r := range l.records {
		stored[r.ID]++
	}
	for id := range l.acknowledged {
		if stored[id] != 1 {
			l.t.Errorf("the event %s was acknowledged, and is %d jobs", id, stored[id])
		}
	}
}

// checkRetention wants nothing missed, and everything deleted once the dead records no longer hold it.
func (l *ledger) checkRetention() {
	p := l.running()[0]
	for _, name := range []string{orderedQueue, looseQueue} {
		info, err := p.DescribeQueue(ctx, name)
		if l.check(err); info.Missed > 0 {
			l.t.Errorf("retention deleted what queue %s had not settled: %+v", name, info.Topics)
		}
	}
	for _, part := range l.parts[eventsTopic] {
		ends, err := p.Tell(ctx, part)
		l.check(err)
		l.count("records trimmed behind queues", int(ends.Start))
	}
	l.eventually(func() error {
		_, err := p.DiscardDead(ctx, broker.QueueScope{Name: looseQueue}, nil)
		return err
	})
	for _, part := range l.parts[eventsTopic] {
		l.eventually(func() error {
			ends, err := p.Tell(ctx, part)
			if err == nil && ends.Start < ends.High {
				err = fmt.Errorf("%s has been settled, and still holds offsets %d to %d", part, ends.Start, ends.High)
			}
			return err
		})
	}
}
