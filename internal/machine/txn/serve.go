package txn

import (
	"context"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/shard"
)

// CheckID refuses a transactional ID that no coordinator would hold.
func CheckID(id string) error {
	if id == "" || len(id) > IDBytesMax {
		return fault.New(fault.InvalidRequest, "a transactional ID needs 1 to %d bytes, and this one has %d", IDBytesMax, len(id))
	}
	if !utf8.ValidString(id) {
		return fault.New(fault.InvalidRequest, "transactional ID %q is not UTF-8", id)
	}
	return nil
}

// Serve implements shard.Machine.
func (c *Coordinator) Serve(ctx context.Context, op shard.Code, req any) (any, error) {
	return requests.Serve(ctx, c, op, req)
}

func (c *Coordinator) init(ctx context.Context, req *InitRequest) (*Producer, error) {
	if err := CheckID(req.ID); err != nil {
		return nil, err
	}
	if req.Timeout <= 0 || req.Timeout > c.opts.TimeoutMax && !req.Native {
		return nil, fault.New(fault.InvalidTxnTimeout, "transaction.timeout.ms is %d, and must be from 1 to transaction.max.timeout.ms (%d)",
			req.Timeout.Milliseconds(), c.opts.TimeoutMax.Milliseconds())
	}
	return afterMarkers(ctx, c, req.ID, initEntry, func(marked uint64) *initCommand { return &initCommand{*req, marked} })
}

func (c *Coordinator) add(ctx context.Context, req *AddRequest) (*Opened, error) {
	opened, err := afterMarkers(ctx, c, req.ID, addEntry, func(marked uint64) *addCommand { return &addCommand{*req, marked} })
	if err != nil {
		return nil, err
	}
	p := req.Producer
	err = c.sendAll(ctx, req.Participants,
		send{partition.BeginTxn, &partition.Txn{ProducerID: p.ID, Epoch: p.Epoch, Number: opened.Number}},
		send{group.Begin, &group.BeginRequest{ProducerID: p.ID, Epoch: p.Epoch, Txn: opened.Number}})
	switch fault.CodeOf(err) {
	case "":
		return opened, nil
	case fault.InvalidProducerEpoch, fault.ProducerFenced:
		return nil, fault.New(fault.ProducerFenced, "%v", err)
	case fault.LimitReached:
		return nil, err
	}
	// A participant's code, such as NotLeader, would be read as the coordinator's. This one makes the client retry.
	return nil, fault.New(fault.ConcurrentTxn, "a partition or group cannot join the transaction yet: %v", err)
}

func (c *Coordinator) end(ctx context.Context, req *EndRequest) (*shard.None, error) {
	return decide(ctx, c, req.ID, endEntry, req)
}

func (c *Coordinator) abort(ctx context.Context, req *AbortRequest) (*Info, error) {
	return decide(ctx, c, req.ID, abortEntry, req)
}

// afterMarkers proposes a command that needs the ID's last transaction to have finished.
// It tries twice, since the command itself may be what aborts that transaction.
func afterMarkers[Req, Reply any](ctx context.Context, c *Coordinator, id string, m *shard.Message[Req, Reply], command func(marked uint64) *Req) (reply *Reply, err error) {
	for range 2 {
		marked, patient := c.awaitMarkers(ctx, id)
		reply, err = m.Call(ctx, c.env.Router, c.env.Spec.ID, command(marked))
		if !patient || !errors.Is(err, fault.ConcurrentTxn) {
			break
		}
	}
	return reply, err
}

// decide proposes a command that ends a transaction, and gives its markers time to land.
func decide[Req, Reply any](ctx context.Context, c *Coordinator, id string, m *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	reply, err := m.Call(ctx, c.env.Router, c.env.Spec.ID, req)
	if err == nil {
		c.awaitMarkers(ctx, id)
	}
	return reply, err
}

// awaitMarkers returns the number of an ID's ending transaction once its markers are
// durable, or zero if it has none. ok is false if it gave up waiting.
func (c *Coordinator) awaitMarkers(ctx context.Context, id string) (marked uint64, ok bool) {
	c.mu.Lock()
	l := c.leader
	var e *ending
	if l != nil {
		e = l.endings[id]
	}
	c.mu.Unlock()
	if e == nil || e.marked() != 0 {
		return e.marked(), true
	}
	patience := time.NewTimer(c.opts.MarkerWait)
	defer patience.Stop()
	select {
	case <-e.done:
		return e.number, true
	case <-patience.C:
	case <-ctx.Done():
	case <-l.ctx.Done():
	}
	return 0, false
}

func (c *Coordinator) describe(_ context.Context, req *Name) (*Info, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, err := c.state.find(req.ID)
	if err != nil {
		return nil, err
	}
	return new(c.shown(t)), nil
}

func (c *Coordinator) list(_ context.Context, req *ListRequest) (*ListReply, error) {
	var reply ListReply
	c.mu.Lock()
	from := c.state.txns
	if req.Open {
		from = c.state.open
	}
	for _, t := range from {
		if shown := c.shown(t); !req.Open || shown.State.Open() {
			reply.Txns = append(reply.Txns, shown)
		}
	}
	c.mu.Unlock()
	sortByID(reply.Txns)
	return &reply, nil
}
