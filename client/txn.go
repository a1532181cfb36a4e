package client

import (
	"context"
	"errors"
	"time"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/backend"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

const (
	// idleTxnSessionsMax is how many sessions are kept for reuse. Each is a transactional ID on the server.
	idleTxnSessionsMax = 256
	// abortTimeout bounds the abort of an attempt. If that fails, the server's timeout aborts it.
	abortTimeout = 10 * time.Second
)

// Transact prepares the transaction, which writes it and leaves it open, and then commits it.
// Only this client commits it, so it can safely start again until it has asked for that. From
// then on it repeats only the commit, unless the server says that the transaction was aborted.
func (c *remote) Transact(ctx context.Context, appends []backend.TxnAppend, acks []backend.TxnAck) ([][]record.Result, error) {
	if len(appends) == 0 && len(acks) == 0 {
		return nil, nil
	}
	req, err := prepareRequest(ctx, appends, acks)
	if err != nil {
		return nil, err
	}
	for backoff := new(apiclient.Backoff); ; {
		results, err := c.attemptTxn(ctx, req)
		switch {
		case err == nil:
			return results, nil
		case errors.Is(err, fault.OutcomeUnknown):
			return nil, err
		}
		if err := backoff.Wait(ctx, c.conn, err); err != nil {
			return nil, err
		}
	}
}

// prepareRequest also waits for the asynchronous appends to the same topics, which must be stored first.
func prepareRequest(ctx context.Context, appends []backend.TxnAppend, acks []backend.TxnAck) (*oncelogv1.PrepareTxnRequest, error) {
	req, size := new(oncelogv1.PrepareTxnRequest), 0
	awaited := map[*remoteTopic]bool{}
	for _, a := range appends {
		t := a.Topic.(*remoteTopic)
		if !awaited[t] {
			if err := t.awaitQueued(ctx); err != nil {
				return nil, err
			}
			awaited[t] = true
		}
		m := &oncelogv1.TopicRecords{Topic: t.name, TopicId: t.id, Records: protoconv.FromRecords(a.Records)}
		switch to := a.Log.(type) {
		case *remoteLog:
			m.Partition = &to.index
		case *writer:
			m.Partition, m.Writer = &to.log.index, to.log.writer
		}
		for i := range a.Records {
			size += protoconv.Size(&a.Records[i])
		}
		req.Appends = append(req.Appends, m)
	}
	if size > protoconv.MessageBytesMax {
		return nil, fault.New(fault.RequestTooLarge, "a transaction over the network may hold at most %d MiB: split it", protoconv.MessageBytesMax>>20)
	}
	for _, a := range acks {
		if a.Queue != "" {
			req.Accepts = append(req.Accepts, &oncelogv1.AcceptedJobs{Queue: a.Queue, Receipts: a.Receipts})
			continue
		}
		req.Acks = append(req.Acks, apiclient.AckRequest(a.Cursor, a.Epoch, a.Before, a.Offsets))
	}
	return req, nil
}

// attemptTxn commits nothing if it fails, unless the error is fault.OutcomeUnknown.
func (c *remote) attemptTxn(ctx context.Context, req *oncelogv1.PrepareTxnRequest) ([][]record.Result, error) {
	select {
	case req.Session = <-c.txnSessions:
	default:
		req.Session = apiclient.Token()
	}
	prepared, err := c.txns.PrepareTxn(ctx, req)
	if err == nil && len(prepared.Results) != len(req.Appends) {
		err = fault.New(fault.Internal, "the server answered for %d appends, not %d", len(prepared.Results), len(req.Appends))
	}
	if err == nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		if class := fault.CodeOf(err).Class(); ctx.Err() == nil && class != fault.ClassUnavailable && class != fault.ClassInternal {
			c.reuseSession(req.Session) // The server refused it, and has aborted what it wrote.
			return nil, err
		}
		// The request may still arrive and fence the session, so that is never used again.
		c.abortTxn(ctx, req.Session)
		if errors.Is(err, fault.OutcomeUnknown) { // It is known: nothing commits unless we ask.
			err = fault.New(fault.Timeout, "the transaction was not committed, since one of its writes had no answer")
		}
		return nil, err
	}
	if err := c.commitTxn(ctx, prepared.Txn); err != nil {
		return nil, err
	}
	c.reuseSession(req.Session)
	results := make([][]record.Result, len(prepared.Results))
	for i, m := range prepared.Results {
		results[i] = protoconv.ToResults(m)
	}
	return results, nil
}

// commitTxn goes on after ctx has ended, since giving up would only hide the outcome.
func (c *remote) commitTxn(ctx context.Context, txn *oncelogv1.PreparedTxn) error {
	res, err := apiclient.Call(context.WithoutCancel(ctx), c.conn, c.txns.CommitTxn, &oncelogv1.CommitTxnRequest{Txn: txn})
	switch {
	case err != nil:
		return fault.New(fault.OutcomeUnknown, "the transaction may or may not have committed: %v", err)
	case !res.Committed:
		return fault.New(fault.Timeout, "the transaction was aborted before its commit arrived")
	}
	return nil
}

// abortTxn ends a session's open transaction, which would hold readers back until it timed out.
func (c *remote) abortTxn(ctx context.Context, session uint64) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(abortTimeout, c.options.RetryFor))
	defer cancel()
	_, _ = apiclient.Call(ctx, c.conn, c.txns.AbortSession, &oncelogv1.AbortSessionRequest{Session: session})
}

func (c *remote) reuseSession(session uint64) {
	select {
	case c.txnSessions <- session:
	default:
	}
}
