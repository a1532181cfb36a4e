package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// A connection carries one call at a time. callsMax run at once to one peer, and further ones wait.
	// Calls that wait for records count towards waitsMax instead, so idle readers hold up nothing else.
	// Nested calls have a callsMax of their own.
	callsMax     = 1024
	waitsMax     = 4096
	idleCallsMax = 64

	// A call goes to a shard, or to one of these.
	toServe   shard.ID = 0
	toHandler shard.ID = math.MaxUint64
)

// waiter is a request that may be held for a long time, until there is something to answer.
type waiter interface{ Waits() bool }

// nested is a request that other calls wait for. If it queued behind them, two nodes that
// are full of each other's calls could finish none.
type nested interface{ Nested() }

// CallNode implements engine.Driver.
func (d *Driver) CallNode(ctx context.Context, node shard.NodeID, op shard.Op, req any) (any, error) {
	if node == d.cfg.NodeID {
		return d.handle(ctx, op, req)
	}
	reply, err := d.call(ctx, node, toHandler, op, req)
	if errors.Is(err, fault.NotLeader) {
		err = fault.New(fault.NoLeader, "%v", err)
	}
	return reply, err
}

// HandleNode implements engine.Driver.
func (d *Driver) HandleNode(handler shard.NodeHandler) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.handler = handler
}

func (d *Driver) handle(ctx context.Context, op shard.Op, req any) (any, error) {
	d.mu.Lock()
	handler := d.handler
	d.mu.Unlock()
	if handler == nil {
		return nil, fault.New(fault.Busy, "node %d is still starting", d.cfg.NodeID)
	}
	return handler(ctx, op, req)
}

// Ask has a node's Config.Serve answer a caller that need not be a member. A nil dial means DialTCP.
func Ask(ctx context.Context, dial DialFunc, address string, op shard.Op, req any) (any, error) {
	frame, err := encodeCall(toServe, op, req, shard.Rules1)
	if err != nil {
		return nil, err
	}
	if dial == nil {
		dial = DialTCP
	}
	conn, _, err := connect(ctx, dial, address, hello{Version: protocolVersion, Lane: laneCalls})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer closeWith(ctx, conn)()
	answer, err := exchange(conn, frame)
	if err != nil {
		return nil, fmt.Errorf("ask %s: %w", address, errors.Join(ctx.Err(), err))
	}
	return decodeAnswer(op, answer)
}

// encodeCall puts the caller's rules, less one, above the 16 bits of the message's code, so that
// no node serves a call by older rules than its caller counted on.
func encodeCall(to shard.ID, op shard.Op, req any, rules uint16) ([]byte, error) {
	if err := shard.Require(rules, op.FirstRules(), op.String()); err != nil {
		return nil, err
	}
	frame, err := appendValue(codec.AppendUints(beginFrame(nil), uint64(to), uint64(rules-1)<<16|uint64(op.Code())), req)
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", op, err)
	}
	return frame, nil
}

func appendValue(frame []byte, v any) ([]byte, error) {
	if c, ok := v.(shard.Compact); ok {
		frame = c.AppendCompact(frame)
	} else if data, err := shard.Marshal(v); err == nil {
		frame = append(frame, data...)
	} else {
		return nil, err
	}
	return frame, shard.CheckSize(len(frame))
}

func exchange(conn net.Conn, frame []byte) ([]byte, error) {
	if err := writeFrame(conn, frame); err != nil {
		return nil, err
	}
	return readFrame(conn, nil, frameBytesMax)
}

// An answer's first byte says what follows.
const (
	answerReply   = 0
	answerRefusal = 1
)

func decodeAnswer(op shard.Op, answer []byte) (any, error) {
	if len(answer) == 0 {
		return nil, codec.ErrMalformed
	}
	reply, refusal := op.NewReply(), new(fault.Error)
	if answer[0] == answerRefusal {
		reply = refusal
	}
	if err := shard.Unmarshal(answer[1:], reply); err != nil {
		return nil, fmt.Errorf("decode the answer to %s: %w", op, err)
	}
	if answer[0] == answerRefusal {
		return nil, refusal
	}
	return reply, nil
}

// call gives fault.NotLeader whenever it is safe to try again.
func (d *Driver) call(ctx context.Context, node shard.NodeID, to shard.ID, op shard.Op, req any) (any, error) {
	frame, err := encodeCall(to, op, req, d.Rules())
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	p := d.peers[node]
	if p == nil || !p.alive {
		d.mu.Unlock()
		return nil, fault.New(fault.NotLeader, "node %d is down", node)
	}
	session := p.session
	d.mu.Unlock()

	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(session, cancel)()
	slots := p.calls
	if w, ok := req.(waiter); ok && w.Waits() {
		slots = p.waits
	} else if _, ok := req.(nested); ok {
		slots = p.nested
	}
	conn, err := p.borrow(bounded, slots)
	sent := err == nil
	if sent {
		var answer []byte
		stop := closeWith(bounded, conn)
		answer, err = exchange(conn, frame)
		if p.giveBack(conn, slots, session, stop() && err == nil); err == nil {
			return decodeAnswer(op, answer)
		}
	}
	switch {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s on node %d may yet take effect: %w", op, node, ctx.Err())
	case sent && op.Mode() != shard.ModeQuery:
		return nil, fault.New(fault.OutcomeUnknown, "node %d was lost before it answered %s, which may or may not have taken effect", node, op)
	}
	return nil, fault.New(fault.NotLeader, "node %d cannot be reached: %v", node, err)
}

func (p *peer) borrow(ctx context.Context, slots chan struct{}) (conn net.Conn, err error) {
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	p.d.mu.Lock()
	address := p.address
	if n := len(p.idleCalls); n > 0 {
		conn, p.idleCalls = p.idleCalls[n-1], p.idleCalls[:n-1]
	}
	p.d.mu.Unlock()
	if conn == nil {
		if conn, _, err = connect(ctx, p.d.cfg.Dial, address, p.d.hello(laneCalls, p.id)); err != nil {
			<-slots
		}
	}
	return conn, err
}

func (p *peer) giveBack(conn net.Conn, slots chan struct{}, session context.Context, sound bool) {
	p.d.mu.Lock()
	keep := sound && session.Err() == nil && len(p.idleCalls) < idleCallsMax
	if keep {
		p.idleCalls = append(p.idleCalls, conn)
	}
	p.d.mu.Unlock()
	if <-slots; !keep {
		conn.Close()
	}
}

// serveCalls reads on while it serves, since a caller gives up by hanging up.
func (d *Driver) serveCalls(conn net.Conn, from shard.NodeID) {
	ctx, cancel := context.WithCancel(d.life)
	defer cancel()
	limit := frameBytesMax
	if from == 0 {
		limit = helloBytesMax
		defer time.AfterFunc(time.Minute, func() { conn.Close() }).Stop()
	}
	requests := make(chan []byte)
	defer close(requests)
	d.network.Go(func() {
		for request := range requests {
			if writeFrame(conn, d.answer(ctx, from, request)) != nil {
				conn.Close()
			}
		}
	})
	for {
		request, err := readFrame(conn, nil, limit)
		if err != nil {
			return
		}
		requests <- request
	}
}

func (d *Driver) answer(ctx context.Context, from shard.NodeID, request []byte) []byte {
	reply, err := d.serveCall(ctx, from, request)
	if err == nil {
		var frame []byte
		if frame, err = appendValue(append(beginFrame(nil), answerReply), reply); err == nil {
			return frame
		}
	}
	if d.life.Err() != nil && fault.CodeOf(err) == fault.Timeout {
		err = fault.New(fault.OutcomeUnknown, "node %d shut down while it served a call", d.cfg.NodeID)
	} else if errors.Is(err, engine.ErrClosed) {
		err = fault.New(fault.NotLeader, "node %d is shutting down", d.cfg.NodeID)
	}
	return append(append(beginFrame(nil), answerRefusal), encode(fault.From(err))...)
}

func (d *Driver) serveCall(ctx context.Context, from shard.NodeID, request []byte) (any, error) {
	in := codec.Decoder{Data: request}
	to, word := shard.ID(in.Uint()), in.Uint()
	code, rules := shard.Code(word), uint16(word>>16)+1
	op := shard.Lookup(code)
	if in.Err() != nil || op == nil {
		return nil, fault.New(fault.Unsupported, "node %d does not know message %#x: is it an older release?", d.cfg.NodeID, uint16(code))
	}
	req := op.NewRequest()
	if err := shard.Unmarshal(in.Data, req); err != nil {
		return nil, fault.New(fault.InvalidRequest, "decode %s: %v", op, err)
	}
	if to == toServe {
		return d.serveNode(ctx, from, op, req)
	}
	if from == 0 {
		return nil, fault.New(fault.ClusterDenied, "only a member may call a shard")
	}
	if err := d.adoptRules(rules); err != nil {
		return nil, err
	}
	if to == toHandler {
		return d.handle(ctx, op, req)
	}
	r := d.replica(to)
	if r == nil {
		return nil, fault.New(fault.NotLeader, "node %d does not hold shard %d", d.cfg.NodeID, to)
	}
	return shard.Deliver(ctx, r, op, req, d.Dispatch)
}

func (d *Driver) serveNode(ctx context.Context, from shard.NodeID, op shard.Op, req any) (any, error) {
	if d.cfg.Serve == nil {
		return nil, fault.New(fault.Unsupported, "node %d does not answer %s", d.cfg.NodeID, op)
	}
	return d.cfg.Serve(ctx, from, op.Code(), req)
}
