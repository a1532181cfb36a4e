package shard

import (
	"context"
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// A machine keeps its handlers in two package-level tables, Commands for Apply and Requests
// for Serve. The Define functions here each define a message and put its handler in a table:
//
//	var commands = shard.Commands[*state]{Machine: "a counter"}
//	var Add = shard.DefineDecision[AddRequest, Total](&commands, 0x0701, "counter.Add", (*state).add)
//
// The tables are read-only once the package is initialized.

// table finds a handler by the low byte of its code, which is unique within a Kind.
type table[H any] [256]struct {
	code    Code
	handler H
}

func (t *table[H]) add(op Op, handler H) {
	slot := &t[uint8(op.Code())]
	if slot.code != 0 {
		panic(fmt.Sprintf("shard: the handler of %s would replace that of %s", op, Lookup(slot.code)))
	}
	slot.code, slot.handler = op.Code(), handler
}

func (t *table[H]) find(code Code) (handler H, ok bool) {
	slot := &t[uint8(code)]
	return slot.handler, code != 0 && slot.code == code
}

// Commands holds the handlers of a machine's commands. S is what they change.
type Commands[S any] struct {
	// Machine names the machine in errors, as in "a partition".
	Machine string
	// RefuseMalformed refuses an entry that cannot be decoded. Otherwise it stops the shard.
	RefuseMalformed bool

	handlers table[func(S, *Entry) (any, error)]
}

// Apply runs an entry's handler, and returns what Machine.Apply should.
func (c *Commands[S]) Apply(s S, e *Entry) (any, error) {
	apply, ok := c.handlers.find(e.Op)
	if !ok {
		return nil, fault.New(fault.NewerFormat, "entry %d of %s has command %#x, which this release does not know", e.Index, c.Machine, uint16(e.Op))
	}
	return apply(s, e)
}

// DefineCommand defines a command whose handler returns what Machine.Apply does:
// a *Reply or a refusal as its reply, and an error only to stop the shard.
func DefineCommand[Req, Reply, S any](c *Commands[S], code Code, name string, apply func(S, *Entry, *Req) (any, error)) *Message[Req, Reply] {
	m := Define[Req, Reply](code, ModeCommand, name)
	HandleCommand(c, m, apply)
	return m
}

// DefineDecision defines a command that only changes memory, and so cannot fail.
// Its handler's error is a refusal, which goes to the proposer.
func DefineDecision[Req, Reply, S any](c *Commands[S], code Code, name string, decide func(S, *Entry, *Req) (*Reply, error)) *Message[Req, Reply] {
	return DefineCommand[Req, Reply](c, code, name, func(s S, e *Entry, req *Req) (any, error) {
		reply, refusal := decide(s, e, req)
		if refusal != nil {
			return refusal, nil //nolint:nilerr // A refusal is a reply; an error would stop the shard.
		}
		return reply, nil
	})
}

// DefineRawCommand is DefineCommand for a handler that decodes its own entry, so that
// a hot path need not allocate the request.
func DefineRawCommand[Req, Reply, S any](c *Commands[S], code Code, name string, apply func(S, *Entry) (any, error)) *Message[Req, Reply] {
	m := Define[Req, Reply](code, ModeCommand, name)
	c.handlers.add(m, apply)
	return m
}

// HandleCommand gives a handler to a command that another package defines.
func HandleCommand[Req, Reply, S any](c *Commands[S], m *Message[Req, Reply], apply func(S, *Entry, *Req) (any, error)) Op {
	c.handlers.add(m, func(s S, e *Entry) (any, error) {
		req, err := m.Decode(e)
		switch {
		case err == nil:
			return apply(s, e, req)
		case c.RefuseMalformed:
			return fault.New(fault.InvalidRequest, "%v", err), nil
		}
		return nil, err
	})
	return m
}

// Requests holds the handlers of the queries and requests that a machine M serves.
type Requests[M any] struct {
	// Machine names the machine in errors, as in "a partition".
	Machine string

	handlers table[func(M, context.Context, any) (any, error)]
}

// Serve runs a request's handler, and returns what Machine.Serve should.
func (r *Requests[M]) Serve(ctx context.Context, machine M, op Code, req any) (any, error) {
	serve, ok := r.handlers.find(op)
	if !ok {
		return nil, fault.New(fault.Unsupported, "%s takes no request of type %#x", r.Machine, uint16(op))
	}
	return serve(machine, ctx, req)
}

// DefineQuery defines a message that the leader serves after a Barrier.
func DefineQuery[Req, Reply, M any](r *Requests[M], code Code, name string, serve func(M, context.Context, *Req) (*Reply, error)) *Message[Req, Reply] {
	m := Define[Req, Reply](code, ModeQuery, name)
	HandleRequest(r, m, serve)
	return m
}

// DefineRequest defines a message that the leader serves at once.
func DefineRequest[Req, Reply, M any](r *Requests[M], code Code, name string, serve func(M, context.Context, *Req) (*Reply, error)) *Message[Req, Reply] {
	m := Define[Req, Reply](code, ModeRequest, name)
	HandleRequest(r, m, serve)
	return m
}

// HandleRequest gives a handler to a query or request that another package defines.
func HandleRequest[Req, Reply, M any](r *Requests[M], m *Message[Req, Reply], serve func(M, context.Context, *Req) (*Reply, error)) Op {
	r.handlers.add(m, func(machine M, ctx context.Context, req any) (any, error) {
		typed, ok := req.(*Req)
		if !ok {
			return nil, fault.New(fault.Internal, "%s was sent a %T for %s", r.Machine, req, m)
		}
		reply, err := serve(machine, ctx, typed)
		if err != nil {
			return nil, err
		}
		return reply, nil
	})
	return m
}
