package sim

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/backend/worker"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/model/record"
)

const callTimeout = 2 * time.Second

var (
	errKilled = errors.New("the worker has been killed")
	errPoison = errors.New("the job cannot be done")
)

// A record's value says whether its job always fails, and whether it has an output.
func poisoned(r record.Record) bool  { return crc32.ChecksumIEEE(r.Value)%11 == 0 }
func hasOutput(r record.Record) bool { return crc32.ChecksumIEEE(r.Value)%3 == 0 }

// desk is a worker's connection to a queue through one node. It notes every call in the ledger, and implements worker.Source.
type desk struct {
	*ledger
	via    *process
	queue  broker.Queue
	killed atomic.Bool
}

func (l *ledger) anyDesk(c call) *desk {
	return &desk{ledger: l, via: c.process, queue: jobQueues[c.random.IntN(len(jobQueues))]}
}

func (d *desk) Closed() bool { return d.killed.Load() }

func (d *desk) Receive(ctx context.Context, limit int, wait time.Duration) (*broker.Jobs, error) {
	if d.Closed() {
		return nil, errKilled
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	received := d.receiving(d.queue)
	jobs, err := d.via.Receive(ctx, d.queue, broker.ReceiveRequest{Max: limit, Wait: wait})
	if err == nil {
		received(jobs)
	}
	return jobs, err
}

func (d *desk) Settle(ctx context.Context, settlements []broker.Settlement) ([]error, error) {
	if d.Closed() {
		return nil, errKilled
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var notes []func(error)
	for _, s := range settlements {
		notes = append(notes, d.settling(s.Receipt, s.Action))
	}
	verdicts, err := d.via.Settle(ctx, d.queue.Name, settlements)
	for i, verdict := range verdicts {
		notes[i](verdict)
	}
	return verdicts, err
}

func (d *desk) settle(ctx context.Context, j broker.Job, action broker.Action) error {
	verdicts, err := d.Settle(ctx, []broker.Settlement{{Receipt: j.Receipt, Action: action}})
	return cmp.Or(err, cmp.Or(verdicts...))
}

// outputOf returns the transaction that writes a job's output and accepts the job.
func (d *desk) outputOf(ctx context.Context, j broker.Job) ([]broker.TxnAppend, []broker.TxnAck, error) {
	topic, err := d.via.Topic(ctx, outputTopic)
	return []broker.TxnAppend{{Topic: topic, Records: []record.Record{{Value: []byte(j.Receipt)}}}},
		[]broker.TxnAck{{Queue: d.queue.Name, Receipts: []string{j.Receipt}}}, err
}

// transact accepts a job with its output.
func (d *desk) transact(ctx context.Context, j broker.Job) error {
	if d.Closed() {
		return errKilled
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	appends, acks, err := d.outputOf(ctx, j)
	if err == nil {
		note := d.settling(j.Receipt, broker.Accept)
		_, err = d.via.Transact(ctx, appends, acks)
		note(err)
	}
	return err
}

// transactSlowly keeps that transaction open for a while, perhaps past the lease, and may abort it.
func (d *desk) transactSlowly(c call, j broker.Job) error {
	brief, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	appends, acks, err := d.outputOf(brief, j)
	if err != nil {
		return err
	}
	session, note := d.sessionOf(c), d.settling(j.Receipt, broker.Accept)
	prepared, _, err := d.via.PrepareTxn(brief, session, appends, acks)
	if err != nil {
		return err
	}
	if time.Sleep(3 * leaseLength / 2 >> c.random.IntN(6)); c.random.IntN(2) == 0 {
		return d.via.AbortSession(brief, session)
	}
	committed, err := d.via.CommitTxn(brief, prepared)
	if committed {
		note(nil)
	}
	return err
}

// finish settles a job as its record asks.
func (d *desk) finish(ctx context.Context, j broker.Job) error {
	switch {
	case poisoned(j.Record):
		return d.settle(ctx, j, broker.Retry)
	case hasOutput(j.Record):
		return d.transact(ctx, j)
	}
	return d.settle(ctx, j, broker.Accept)
}

// finishAll finishes jobs until the queue has none to give.
func (d *desk) finishAll(ctx context.Context) error {
	for {
		jobs, err := d.Receive(ctx, 10, 0)
		if err != nil || len(jobs.Jobs) == 0 {
			return err
		}
		for _, j := range jobs.Jobs {
			if err := d.finish(ctx, j); err != nil {
				return err
			}
		}
	}
}

// workByHand receives a few jobs, and does anything with each.
func (l *ledger) workByHand(c call) error {
	d := l.anyDesk(c)
	jobs, err := d.Receive(ctx, 1+c.random.IntN(4), 100*time.Millisecond*time.Duration(c.random.IntN(2)))
	if err != nil {
		return err
	}
	for i, j := range jobs.Jobs {
		time.Sleep(time.Duration(c.random.Int64N(int64(40 * time.Millisecond))))
		switch pick := c.random.IntN(24); {
		case pick < 2:
			c.count("workers killed", 1)
			l.abandon(jobs.Jobs[i:]...)
			return nil
		case pick < 4:
			err = d.settle(ctx, j, broker.Retry)
		case pick == 4:
			err = d.settle(ctx, j, broker.Reject)
		case pick == 5:
			err = d.settle(ctx, j, broker.GiveBack)
		case pick == 6:
			time.Sleep(leaseLength / 2)
			err = d.settle(ctx, j, broker.Extend)
			time.Sleep(3 * leaseLength / 4)
			err = cmp.Or(err, d.finish(ctx, j))
		case pick < 12 && hasOutput(j.Record):
			err = d.transactSlowly(c, j)
		default:
			err = d.finish(ctx, j)
		}
		if err != nil || c.random.IntN(8) == 0 { // An answer can be lost, too.
			l.abandon(j)
		}
	}
	return err
}

func (l *ledger) abandon(jobs ...broker.Job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, j := range jobs {
		l.abandoned = append(l.abandoned, l.leases[j.Receipt])
	}
}

// settleLate is a worker that wakes up with an old receipt, whose job may be another's by now, or done.
func (l *ledger) settleLate(c call) error {
	var old *lease
	c.locked(func() {
		if len(l.abandoned) > 0 && time.Since(l.abandoned[0].got) > leaseLength>>c.random.IntN(2) {
			old, l.abandoned = l.abandoned[0], l.abandoned[1:]
		}
	})
	if old == nil {
		return nil
	}
	d := &desk{ledger: l, via: c.process, queue: broker.Queue{Name: old.of.queue}}
	var err error
	if action := broker.Accept + broker.Action(c.random.IntN(10)); action > broker.Accept && action <= broker.GiveBack {
		err = d.settle(ctx, old.Job, action)
	} else {
		err = d.finish(ctx, old.Job)
	}
	if errors.Is(err, fault.LeaseLost) {
		c.count("late settlements refused", 1)
	}
	return err
}

// workInPool runs the library's Work for a while, and then stops or kills it.
func (l *ledger) workInPool(c call) error {
	d := l.anyDesk(c)
	life, stop := context.WithCancel(ctx)
	defer stop()
	kill := c.random.IntN(2) == 0
	defer time.AfterFunc(time.Duration(c.random.Int64N(int64(2*leaseLength))), func() {
		if d.killed.Store(kill); kill {
			c.count("workers killed", 1)
		}
		stop()
	}).Stop()
	// The handler ignores its context, whose cause is the pool's guess at a lost lease and not the queue's verdict.
	return worker.Work(life, d, worker.Options{Workers: 3, Report: func(error) {}}, func(_ context.Context, j *worker.Job) error {
		time.Sleep(3 * leaseLength / 2 >> (crc32.ChecksumIEEE([]byte(j.Receipt)) % 12))
		switch {
		case poisoned(j.Record):
			return errPoison
		case hasOutput(j.Record):
			return d.transact(ctx, j.Job)
		}
		return nil
	})
}
