package claim

import (
	"errors"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// messagesMax is how many messages may be on their way to one home. What comes meanwhile is gathered.
	messagesMax = 2
	// messageBytesMax is the size at which a message takes no more wants.
	messageBytesMax = 4 << 20
	// messageVerdictsMax is how many verdicts a message takes.
	messageVerdictsMax = 1 << 16
	// lingerFor is how long verdicts and retired numbers wait for a claim or an append to travel with.
	lingerFor = 20 * time.Millisecond
	// resendAfter is the pause before verdicts go again to a home that did not answer.
	resendAfter = 200 * time.Millisecond
)

// topic is the leaders that a node has for one topic, and what they have to send. One goroutine at a
// time, the pump, sends and proposes for them all, so that their entries share a sync.
type topic struct {
	c     *Claimer
	first shard.ID // of partition 0

	mu        sync.Mutex // also guards the leaders, and their appends
	leaders   map[*Leader]struct{}
	outboxes  map[target]*outbox
	sendable  []*outbox
	ready     []*Leader // those that may have something to propose
	retiring  []*Leader // those with retired numbers that wait for an append
	pumping   bool
	lingering bool
	strays    strays

	buf []byte // the pump's
}

// target is where a want goes: to a home, or to a partition that may have strays.
type target struct {
	shard shard.ID
	look  bool
}

// outbox is what waits to be sent to one target.
type outbox struct {
	target
	wants    []wanted
	verdicts []told
	inFlight int
	due      bool // the verdicts are to go even with no want
	listed   bool // it is in sendable
}

// wanted is one share of one attempt.
type wanted struct {
	a      *queued
	number uint64
	share  *share
}

// told is a verdict, and the leader that waits to hear that the home has it, if one does.
type told struct {
	Verdict
	by *Leader
}

// message is a Request on its way.
type message struct {
	t        *topic
	box      *outbox
	wants    []wanted
	verdicts []told
	request  Request
}

func (t *topic) outbox(to target) *outbox {
	box := t.outboxes[to]
	if box == nil {
		box = &outbox{target: to}
		t.outboxes[to] = box
	}
	return box
}

func (t *topic) want(a *queued, s *share) {
	box := t.outbox(s.target)
	box.wants = append(box.wants, wanted{a, a.number, s})
	t.consider(box)
}

// tell queues a verdict for its home.
func (t *topic) tell(v Verdict, by *Leader) {
	box := t.outbox(target{shard: v.Ref.Ticket.Home})
	box.verdicts = append(box.verdicts, told{v, by})
	t.linger(lingerFor)
}

// consider has the pump send what an outbox holds, if it is time to.
func (t *topic) consider(box *outbox) {
	if !box.listed && box.inFlight < messagesMax && (len(box.wants) > 0 || box.due && len(box.verdicts) > 0) {
		box.listed, t.sendable = true, append(t.sendable, box)
		t.wake()
	}
}

// linger sees to it that whatever finds no company is sent alone.
func (t *topic) linger(pause time.Duration) {
	if t.lingering {
		return
	}
	t.lingering = true
	t.c.after(pause, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.lingering = false
		for _, box := range t.outboxes {
			box.due = len(box.verdicts) > 0 && len(t.leaders) > 0
			t.consider(box)
		}
		for _, l := range t.retiring {
			l.retiring, l.retireNow = false, true
			l.markReady()
		}
		t.retiring = nil
	})
}

func (t *topic) wake() {
	if !t.pumping && t.hasWork() {
		t.pumping = true
		t.c.spawn(t.pump)
	}
}

func (t *topic) hasWork() bool { return len(t.sendable) > 0 || len(t.ready) > 0 }

func (t *topic) pump() {
	var messages []*message
	var turns []func()
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.hasWork() {
		sendable := t.sendable
		t.sendable = nil
		for _, box := range sendable {
			if m := t.takeMessage(box); m != nil {
				messages = append(messages, m)
			}
		}
		for _, l := range t.ready {
			turns = l.takeTurns(turns)
		}
		t.ready = nil
		t.mu.Unlock()
		for _, m := range messages {
			m.send()
		}
		for _, turn := range turns {
			turn()
		}
		t.c.opts.Dispatch()
		clear(messages)
		clear(turns)
		messages, turns = messages[:0], turns[:0]
		t.mu.Lock()
	}
	if t.pumping = false; cap(t.buf) > messageBytesMax/16 {
		t.buf = nil
	}
}

// takeMessage empties an outbox, or takes as much as one message may hold. Verdicts go ahead of wants,
// so an attempt that was given up is out of the way of the next.
func (t *topic) takeMessage(box *outbox) *message {
	box.listed = false
	m := &message{t: t, box: box}
	count := min(len(box.verdicts), messageVerdictsMax)
	m.verdicts, box.verdicts = box.verdicts[:count:count], box.verdicts[count:]
	box.due = len(box.verdicts) > 0
	m.request.Verdicts = make([]Verdict, count)
	for i := range m.verdicts {
		m.request.Verdicts[i] = m.verdicts[i].Verdict
	}
	for bytes := 0; len(box.wants) > 0 && bytes < messageBytesMax; box.wants = box.wants[1:] {
		if w := box.wants[0]; w.current() {
			m.wants = append(m.wants, w)
			m.request.Wants = append(m.request.Wants, Want{Attempt: w.attempt(), Since: w.a.ids.Homes.Since, Txn: w.a.ids.Txn, Prints: w.share.prints})
			bytes += len(w.share.prints.Data)
		}
	}
	if len(box.wants) == 0 {
		box.wants = nil
	}
	if len(m.wants)+len(m.verdicts) == 0 {
		return nil
	}
	box.inFlight++
	t.consider(box)
	return m
}

func (w wanted) current() bool { return w.a.number == w.number }

func (w wanted) attempt() Attempt { return Attempt{Partition: w.a.l.spec.ID, Number: w.number} }

// send does not wait for the reply. A home that this node leads is proposed to directly, so that
// all such homes share the pump's one Dispatch.
func (m *message) send() {
	c, to := m.t.c, m.box.target
	if r := c.opts.Local(to.shard); !to.look && r != nil && r.Status().Leading {
		m.t.buf = m.request.AppendCompact(m.t.buf[:0])
		r.Propose(c.life, Claim.Code(), m.t.buf, nil, m)
		return
	}
	op := Claim
	if to.look {
		op = Look
	}
	c.spawn(func() { m.Complete(c.opts.Router.Send(c.life, to.shard, op, &m.request)) })
}

// Complete implements shard.Completion.
func (m *message) Complete(result any, err error) {
	t, box := m.t, m.box
	reply, _ := result.(*Reply)
	if err == nil && (reply == nil || len(reply.Answers) != len(m.wants)) {
		err = fault.New(fault.Internal, "shard %d did not answer each claim", box.shard)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	box.inFlight--
	defer t.consider(box)
	if err != nil {
		m.failed(err)
		return
	}
	for _, v := range m.verdicts {
		if v.by != nil {
			v.by.confirmed(v.Ref.Attempt.Number)
		}
	}
	for i, w := range m.wants {
		a, ticket := &reply.Answers[i], Ticket{Home: box.shard, Index: reply.Index}
		if reply.NoStrays && a.Status == Clear {
			t.strays.drop(box.shard, m.request.Wants[i].Since)
		}
		if w.current() {
			w.a.answered(w.share, a, ticket)
		} else if a.Status == Held {
			t.tell(Verdict{Ref: Ref{Attempt: w.attempt(), Ticket: ticket}, Fate: Void}, nil)
		}
	}
}

// failed gives up the message's attempts, since the home may or may not hold their IDs.
func (m *message) failed(err error) {
	t, box := m.t, m.box
	for _, w := range m.wants {
		if w.current() {
			w.a.failed(err)
		}
	}
	if len(m.verdicts) > 0 && !errors.Is(err, fault.UnknownShard) {
		box.verdicts, box.due = append(box.verdicts, m.verdicts...), false
		t.linger(resendAfter)
	}
}
