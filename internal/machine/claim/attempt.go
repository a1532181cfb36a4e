package claim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/shard"
)

var (
	errContested = errors.New("other appends hold the same IDs")
	errStale     = errors.New("the partitions do not all have the topic's newest settings")
	errFull      = errors.New("too many IDs are on their way already")
	errPaused    = errors.New("the topic may have lost records, and waits for an audit of its IDs")
)

// queued is one append, through all its attempts. The topic's lock guards it until it is proposed.
type queued struct {
	l        *Leader
	work     Append
	done     shard.Completion
	weight   int64
	age      Age
	deadline time.Time
	backoff  retry.Backoff

	ids    *IDs
	split  split
	shares []share       // of the attempt: first the looks, and then also the claims
	looked bool          // the attempt has gone on to its claims
	number uint64        // of the attempt, or zero while there is none
	open   int           // shares that the attempt still waits for
	ended  chan struct{} // made for whoever waits for the attempt to end
	cause  error         // what last held it up

	refusal  error
	proposed bool
	retires  []uint64
}

func (a *queued) ready() bool { return a.refusal != nil || a.number != 0 && a.open == 0 }

// begin starts an attempt.
func (a *queued) begin() {
	l := a.l
	l.number++
	a.number, a.open, a.looked, l.underWay[l.number] = l.number, 0, false, a
	a.shares = make([]share, 0, len(a.split.looks)+len(a.split.claims))
	for _, s := range a.split.looks {
		a.send(s)
	}
	a.goOn()
}

func (a *queued) send(s share) {
	a.shares = append(a.shares, s)
	a.open++
	a.l.t.want(a, &a.shares[len(a.shares)-1])
}

// goOn claims the IDs once the looks have been answered. It leaves out those that they found,
// which their homes would otherwise take for new, and remember for a whole window more.
func (a *queued) goOn() {
	if a.open == 0 && !a.looked {
		a.looked = true
		strays := a.duplicates()
		for _, s := range a.split.claims {
			if s = s.without(strays); len(s.records) > 0 {
				a.send(s)
			}
		}
	}
	a.advance()
}

func (a *queued) advance() {
	if l := a.l; a.ready() && len(l.queue) > 0 && l.queue[0] == a {
		l.markReady()
	}
}

// giveUp ends an attempt that was not proposed, and frees its claims.
func (a *queued) giveUp() {
	for _, ticket := range a.tickets() {
		a.l.t.tell(Verdict{Ref: Ref{Attempt: Attempt{Partition: a.l.spec.ID, Number: a.number}, Ticket: ticket}, Fate: Void}, nil)
	}
	a.shares = nil
	a.end()
}

func (a *queued) end() {
	delete(a.l.underWay, a.number)
	if a.number = 0; a.ended != nil {
		close(a.ended)
		a.ended = nil
	}
}

// refuse gives the append up. It is refused in its turn.
func (a *queued) refuse(cause error) {
	a.giveUp()
	a.refusal = cause
	a.advance()
}

// restart gives the attempt up, and begins another after a pause. If stale, that one finds the IDs again.
func (a *queued) restart(cause error, stale bool) {
	a.giveUp()
	a.cause = cause
	t, ids, parts := a.l.t, a.ids, a.split
	t.c.after(a.backoff.Next(), func() {
		var refusal, failure error
		if stale {
			if ids, refusal = a.work.IDs(); refusal == nil {
				parts, failure = t.split(a.l.spec, ids)
			}
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		switch {
		case a.refusal != nil:
		case refusal != nil:
			a.refuse(refusal)
		case failure != nil:
			a.restart(failure, true)
		default:
			a.ids, a.split = ids, parts
			a.begin()
		}
	})
}

// giveWay gives the attempt up for an older rival's, and begins another once that has ended. If it only
// paused, then on a slow network it would have its claims back each time before the rival could take them.
func (a *queued) giveWay(rival Attempt) {
	a.giveUp()
	a.cause = errContested
	t := a.l.t
	t.c.spawn(func() {
		ctx, cancel := context.WithDeadline(t.c.life, a.deadline)
		defer cancel()
		for ctx.Err() == nil {
			// An error ends the wait too, since it only spares the rival a contest.
			if verdicts, _ := t.c.ask(ctx, []Ref{{Attempt: rival}}, &a.age, Attempt{}); len(verdicts) == 0 || verdicts[0].Fate != Pending {
				break
			}
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		if a.refusal == nil {
			a.begin()
		}
	})
}

// failed follows a message that got no answer.
func (a *queued) failed(err error) {
	if code := fault.CodeOf(err); code == fault.UnknownShard || code == fault.DiskFull || !fault.Retriable(err) {
		a.refuse(err)
	} else {
		a.restart(err, false)
	}
}

func (a *queued) errLate() error {
	cause := a.cause
	if cause == nil {
		cause = errors.New("a partition that remembers them does not answer")
	}
	return fault.New(fault.Busy, "the IDs of an append to %s could not be checked within %v, since %v; send it again", a.l.spec, WaitMax, cause)
}

func (a *queued) errLocked() error {
	return fault.New(fault.IDLocked, "one of the IDs is in another producer's open transaction on topic %q; send it again once that has ended", a.l.spec.Name)
}

// answered takes the answer for one share.
func (a *queued) answered(s *share, answer *Answer, ticket Ticket) {
	if slices.ContainsFunc(answer.Seen, func(i int32) bool { return i < 0 || int(i) >= len(s.records) }) {
		a.refuse(fault.New(fault.Internal, "shard %d named an ID that it was not sent", s.shard))
		return
	}
	switch answer.Status {
	case Held, Clear:
		if s.seen = answer.Seen; answer.Status == Held {
			s.ticket = ticket
		}
		a.open--
		a.goOn()
	case Contested:
		a.contested(s, answer.Holders)
	case Locked:
		a.refuse(a.errLocked())
	case Full:
		if a.ids.Txn == (Txn{}) {
			a.restart(errFull, false)
		} else {
			a.refuse(fault.New(fault.LimitReached, "open transactions may hold %d IDs in each home of topic %q; commit more often", TxnIDsMax, a.l.spec.Name))
		}
	case Paused:
		a.restart(errPaused, false)
	default:
		a.restart(errStale, true)
	}
}

// contested asks about the claims that are in a share's way, and then sends it again behind their verdicts.
func (a *queued) contested(s *share, holders []Ref) {
	t, w, deadline := a.l.t, wanted{a, a.number, s}, a.deadline
	if slices.ContainsFunc(holders, func(r Ref) bool { return r.Attempt == w.attempt() }) {
		a.restart(errContested, false) // Its claim arrived twice, and the first answer was lost.
		return
	}
	a.cause = errContested
	t.c.spawn(func() {
		ctx, cancel := context.WithDeadline(t.c.life, deadline)
		defer cancel()
		verdicts, err := t.c.ask(ctx, holders, &a.age, w.attempt())
		t.mu.Lock()
		defer t.mu.Unlock()
		locked := false
		for _, v := range verdicts {
			if v.Fate != Pending {
				t.tell(v, nil)
			}
			locked = locked || v.Fate == InTxn && v.Txn != a.ids.Txn
		}
		switch {
		case !w.current():
		case locked:
			a.refuse(a.errLocked())
		case err != nil:
			a.failed(err)
		default:
			t.want(a, s)
		}
	})
}

// grant sums up the answers, once the append has been taken from the queue.
func (a *queued) grant() *Grant {
	return &Grant{Term: a.l.term, Number: a.number, Since: a.ids.Homes.Since, Tickets: a.tickets(),
		IDs: int32(a.ids.Prints.Len()), Duplicates: a.duplicates(), Retired: a.retires}
}

func (a *queued) tickets() (tickets []Ticket) {
	for i := range a.shares {
		if ticket := a.shares[i].ticket; ticket != (Ticket{}) {
			tickets = append(tickets, ticket)
		}
	}
	return tickets
}

// duplicates returns the rising indexes of the records whose IDs have been answered as seen.
func (a *queued) duplicates() (records []int32) {
	for i := range a.shares {
		for _, seen := range a.shares[i].seen {
			records = append(records, a.shares[i].records[seen])
		}
	}
	slices.Sort(records)
	return slices.Compact(records)
}

// Complete implements shard.Completion.
func (a *queued) Complete(reply any, err error) {
	l, c := a.l, a.l.t.c
	l.t.mu.Lock()
	a.end()
	if l.unfinished--; err != nil {
		l.retire(resendAfter, a.retires...)
	}
	l.t.mu.Unlock()
	c.room.Release(a.weight)
	a.done.Complete(reply, err)
}
