package broker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// PreparedTxn is a transaction that has been written under a client's session, and is still open.
type PreparedTxn struct {
	Session  uint64
	Producer txn.Producer
	Number   uint64
}

// PrepareTxn is Transact without the commit. The coordinator holds all that CommitTxn needs,
// so a client can repeat that through any node until it learns the outcome.
func (b *txnOps) PrepareTxn(ctx context.Context, session uint64, appends []TxnAppend, acks []TxnAck) (PreparedTxn, [][]record.Result, error) {
	id, err := b.sessionTxnID(ctx, session)
	if err != nil {
		return PreparedTxn{}, nil, err
	}
	plan, results, err := b.planTxn(ctx, appends, acks)
	if err != nil {
		return PreparedTxn{}, nil, err
	}
	if plan.onlyWrites() && len(plan.writes) == 0 {
		return PreparedTxn{}, nil, fault.New(fault.InvalidRequest, "a transaction needs records or acknowledgements")
	}
	slot := &txnSlot{id: id}
	if err := b.transact(ctx, slot, plan); err != nil {
		return PreparedTxn{}, nil, err
	}
	return PreparedTxn{Session: session, Producer: slot.producer, Number: slot.number}, results, nil
}

// CommitTxn commits a prepared transaction, or reports that it was aborted. After an error
// the outcome is unknown.
func (b *txnOps) CommitTxn(ctx context.Context, t PreparedTxn) (committed bool, err error) {
	id, err := b.sessionTxnID(ctx, t.Session)
	if err != nil {
		return false, err
	}
	if t.Number == 0 {
		return false, fault.New(fault.InvalidRequest, "a commit needs the number that preparing the transaction gave")
	}
	coordinator := b.View().TxnShard(id)
	_, refusal := txn.End.Call(ctx, b.router, coordinator, &txn.EndRequest{ID: id, Producer: t.Producer, Commit: true, Number: t.Number})
	if refusal == nil || fault.Retriable(refusal) {
		return refusal == nil, refusal
	}
	// A refusal proves nothing by itself: an earlier copy of this call may have committed before the session was fenced.
	now, err := txn.Describe.Call(ctx, b.router, coordinator, &txn.Name{ID: id})
	if err != nil {
		return false, err
	}
	if now.Number == t.Number && (now.State == txn.PrepareAbort || now.State == txn.CompleteAbort) {
		return false, nil
	}
	return false, refusal
}

// AbortSession aborts a session's open transaction, if it has one.
func (b *txnOps) AbortSession(ctx context.Context, session uint64) error {
	id, err := b.sessionTxnID(ctx, session)
	if err != nil {
		return err
	}
	coordinator := b.View().TxnShard(id)
	now, err := txn.Describe.Call(ctx, b.router, coordinator, &txn.Name{ID: id})
	if err == nil && now.State == txn.Ongoing {
		_, err = txn.Abort.Call(ctx, b.router, coordinator, &txn.AbortRequest{ID: id, Number: now.Number})
	}
	if errors.Is(err, fault.UnknownTxn) {
		return nil
	}
	return err
}

// sessionTxnID returns the transactional ID of the caller's session. The user is part of it,
// so nobody can commit or abort another's transaction.
func (b *txnOps) sessionTxnID(ctx context.Context, session uint64) (string, error) {
	if err := b.CheckLogin(ctx); err != nil {
		return "", err
	}
	if session == 0 {
		return "", fault.New(fault.InvalidRequest, "a transaction needs a session that is not zero")
	}
	if !b.View().Ready() {
		return "", fault.New(fault.NoLeader, "this node is waiting for a majority of the cluster")
	}
	user := ""
	if p := acl.PrincipalOf(ctx); p != nil {
		user = p.User
	}
	return fmt.Sprintf("%sclient-%.16x-%016x", nativeTxnPrefix, sha256.Sum256([]byte(user)), session), nil
}
