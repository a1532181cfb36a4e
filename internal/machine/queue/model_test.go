package queue_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// job is what the model knows of a record.
type job struct {
	offset   int64
	key      string
	state    string // idle, leased, dead or accepted
	attempts int32
	until    time.Duration // the end of its wait or lease
	receipt  *receipt
	txn      *partition.Txn
	cut      bool // a restart has ended its lease
}

type receipt struct {
	job    *job
	lease  queue.Lease
	length time.Duration
	how    queue.Action // what it was settled with, or Gap
}

// model is a queue written the slow and plain way, beside the real one.
type model struct {
	*rig
	rnd      *rand.Rand
	policy   queue.Policy
	now      time.Duration
	jobs     []*job
	receipts []*receipt
	open     []*partition.Txn
}

func (m *model) failed(j *job, since, wait time.Duration) {
	if j.state, j.until = "idle", since+wait; j.attempts >= m.policy.Attempts {
		j.state = "dead"
	}
}

func (m *model) backoff(j *job) time.Duration {
	return min(m.policy.Backoff<<(j.attempts-1), m.policy.BackoffMax)
}

func (m *model) lapse() {
	for _, j := range m.jobs {
		switch {
		case j.state != "leased" || j.txn != nil:
		case j.cut:
			m.failed(j, 0, 0)
		case j.until <= m.now:
			m.failed(j, j.until, m.backoff(j))
		}
	}
}

// eligible returns the jobs that may be given out, and how many are in flight.
func (m *model) eligible() (jobs []*job, inFlight int) {
	blocked := map[string]bool{}
	for _, j := range m.jobs {
		if j.state == "leased" {
			blocked[j.key], inFlight = true, inFlight+1
		}
	}
	for _, j := range m.jobs {
		if j.state != "idle" {
			continue
		}
		if j.until <= m.now && (!m.policy.ByKey || j.key == "-" || !blocked[j.key]) {
			jobs = append(jobs, j)
		}
		blocked[j.key] = true
	}
	return jobs, inFlight
}

func (m *model) append() {
	keys := make([]string, 1+m.rnd.IntN(5))
	for i := range keys {
		keys[i] = string("abcd-"[m.rnd.IntN(5)])
	}
	var txn *partition.Txn
	if m.rnd.IntN(3) == 0 {
		txn = m.begin()
	}
	base, commit := m.add(txn, keys...), m.rnd.IntN(2) == 0
	if txn != nil {
		m.end(txn, commit)
	}
	for i, key := range keys {
		if txn == nil || commit {
			m.jobs = append(m.jobs, &job{offset: base + int64(i), key: key, state: "idle"})
		}
	}
}

func (m *model) take() {
	req := queue.ReceiveRequest{Queue: mail, Policy: m.policy, MaxRecords: 1 + m.rnd.IntN(6), Lease: time.Duration(m.rnd.IntN(3)) * 7 * time.Second}
	eligible, inFlight := m.eligible()
	got := must(m.rig, queue.Receive, req)
	// Under order by key, a reply may be short of records that it took for ready.
	if want := min(req.MaxRecords, len(eligible), int(m.policy.InFlight)-inFlight); len(got.Records) > want ||
		len(got.Records) < want && (!m.policy.ByKey || len(got.Records) == 0) {
		m.t.Fatalf("received %q, want %d records", show(got), want)
	}
	var want []queue.Range
	for _, rec := range got.Records {
		i := slices.IndexFunc(eligible, func(j *job) bool { return j.offset == rec.Offset })
		if i < 0 || string(rec.Value) != "job "+eligible[i].key {
			m.t.Fatalf("offset %d was given out, as %q", rec.Offset, rec.Value)
		}
		j := eligible[i]
		j.state, j.attempts, j.until, j.cut = "leased", j.attempts+1, m.now+got.Duration, false
		j.receipt = &receipt{job: j, lease: got.Lease, length: got.Duration}
		m.receipts, want = append(m.receipts, j.receipt), append(want, queue.Range{From: j.offset, To: j.offset + 1, Attempt: j.attempts})
	}
	if want := show(&queue.ReceiveReply{Ranges: want}); show(got) != want {
		m.t.Fatalf("received %q, want %q", show(got), want)
	}
}

// pick returns a receipt, which is most often a recent one.
func (m *model) pick() (r *receipt, ack queue.Ack, holds bool) {
	r = m.receipts[len(m.receipts)-1-m.rnd.IntN(min(len(m.receipts), 1<<m.rnd.IntN(6)))]
	return r, queue.Ack{From: r.job.offset, To: r.job.offset + 1, Lease: r.lease, Action: queue.Accept}, r.job.state == "leased" && r.job.receipt == r
}

func (m *model) act() {
	r, ack, holds := m.pick()
	j := r.job
	ack.Action, ack.Delay = queue.Action(max(1, m.rnd.IntN(6))), time.Duration(m.rnd.IntN(2))*5*time.Second
	works := holds && (j.txn == nil || ack.Action == queue.Extend && !j.cut && j.until > m.now)
	reply := must(m.rig, queue.Settle, queue.SettleRequest{Queue: mail, Acks: []queue.Ack{ack}})
	if want := works || r.how == ack.Action; want != (len(reply.Refused) == 0) {
		m.t.Fatalf("%+v of %+v gave %+v", ack, j, reply)
	}
	if !works {
		return
	}
	switch r.how = ack.Action; ack.Action {
	case queue.Accept:
		j.state = "accepted"
	case queue.Reject:
		j.state = "dead"
	case queue.Return:
		j.state, j.attempts, j.until = "idle", j.attempts-1, 0
	case queue.Release:
		if m.failed(j, m.now, ack.Delay); ack.Delay == 0 {
			m.failed(j, m.now, m.backoff(j))
		}
	case queue.Extend:
		if r.how, j.until = queue.Gap, m.now+ack.Delay; ack.Delay == 0 {
			j.until += r.length
		}
	}
}

func (m *model) stage() {
	if len(m.open) == 0 || m.rnd.IntN(2) == 0 {
		m.open = append(m.open, m.begin())
	}
	txn := m.open[len(m.open)-1]
	r, ack, holds := m.pick()
	_, err := call(m.rig, queue.Settle, queue.SettleRequest{Queue: mail, Acks: []queue.Ack{ack}, Txn: (*queue.Txn)(txn)})
	if want := holds && (r.job.txn == nil || r.job.txn == txn); want != (err == nil) ||
		err != nil && !errors.Is(err, fault.LeaseLost) && !errors.Is(err, fault.ConcurrentTxn) {
		m.t.Fatalf("accepting %+v in a transaction gave %v", r.job, err)
	}
	if err == nil {
		r.job.txn = txn
	}
}

func (m *model) finish(commit bool) {
	txn := m.open[0]
	m.open = m.open[1:]
	m.end(txn, commit)
	for _, j := range m.jobs {
		if j.txn != txn {
			continue
		}
		if j.txn = nil; commit {
			j.state, j.receipt.how = "accepted", queue.Accept
		}
	}
}

func (m *model) compare() {
	m.lapse()
	var dead, listed []string
	var idle, leased int64
	for _, j := range m.jobs {
		switch j.state {
		case "idle":
			idle++
		case "leased":
			leased++
		case "dead":
			dead = append(dead, fmt.Sprint(j.offset, "#", j.attempts))
		}
	}
	if s := m.stats(); s.Waiting+s.Retrying != idle || s.InFlight != leased || s.Dead != int64(len(dead)) {
		m.t.Fatalf("the queue has %+v, want %d idle, %d in flight and %d dead", s, idle, leased, len(dead))
	}
	for from := int64(0); from >= 0; {
		page := must(m.rig, queue.ListDead, queue.ListDeadRequest{Queue: mail, From: from, MaxRecords: 7})
		for _, d := range page.Dead {
			listed = append(listed, fmt.Sprint(d.Record.Offset, "#", d.Attempts))
		}
		from = page.Next
	}
	if !slices.Equal(listed, dead) {
		m.t.Fatalf("the dead are %v, want %v", listed, dead)
	}
}

func (m *model) step() {
	switch n := m.rnd.IntN(100); {
	case n < 10:
		m.append()
	case n < 35 || len(m.receipts) == 0:
		m.take()
	case n < 70:
		m.act()
	case n < 76:
		m.stage()
	case n < 82 && len(m.open) > 0:
		m.finish(m.rnd.IntN(2) == 0)
	case n < 89:
		d := time.Duration(m.rnd.IntN(9)) * time.Second
		m.Clock.Advance(d)
		m.now += d
	case n < 91:
		from := m.jobs[m.rnd.IntN(len(m.jobs))].offset
		must(m.rig, queue.RetryDead, queue.RetryDeadRequest{Queue: mail, From: from, To: -1})
		for _, j := range m.jobs {
			if j.state == "dead" && j.offset >= from {
				j.state, j.attempts, j.until = "idle", 0, 0
			}
		}
	case n < 92:
		m.policy.Version, m.policy.ByKey = m.policy.Version+1, !m.policy.ByKey
	case n < 95:
		if err := m.Checkpoint(ctx, spec.ID); err != nil {
			m.t.Fatal(err)
		}
	case n < 97:
		must(m.rig, partition.Hold, struct{}{}) // It tells the journal the time.
		m.Crash(memfs.DropUnsynced, m.rnd.Uint64())
		for _, j := range m.jobs {
			j.cut = j.cut || j.until > m.now
		}
		m.compare()
	default:
		m.compare()
	}
	m.lapse()
}

func TestAQueueAgreesWithItsModelThroughCrashes(t *testing.T) {
	for seed := range queue.Scaled(6, 300) {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			policy := queue.Policy{Version: 1, Attempts: 3, Lease: 10 * time.Second, InFlight: 12, ByKey: seed%2 == 0,
				Backoff: time.Duration(seed%3) * 2 * time.Second, BackoffMax: 7 * time.Second}
			m := &model{rig: newRig(t, policy, nil), rnd: rand.New(rand.NewPCG(uint64(seed), 0)), policy: policy}
			for range 500 {
				m.step()
			}
			for len(m.open) > 0 {
				m.finish(true)
			}
			m.compare()
		})
	}
}
