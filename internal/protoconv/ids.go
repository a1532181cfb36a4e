package protoconv

import (
	"context"
	"time"
	"unsafe"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/machine/idset"
)

// CallIDs sends a call once, and returns its statuses with the indexes that were retaken or unlocked.
func CallIDs(ctx context.Context, service oncelogv1connect.IDServiceClient, set string, call *idset.Call) (status, flagged []uint32, err error) {
	// A call past the limits could be refused for its size, before the server can name the ID at fault.
	if err := call.Validate(); err != nil {
		return nil, nil, err
	}
	switch ids := idBytes(call.IDs); call.Op {
	case idset.Lock:
		res, err := service.LockIDs(ctx, &oncelogv1.LockIDsRequest{Set: set, Ids: ids, Owner: call.Owner, TimeoutMs: CeilMillis(call.Timeout)})
		return res.GetStatus(), res.GetRetaken(), err
	case idset.Commit:
		res, err := service.CommitIDs(ctx, &oncelogv1.CommitIDsRequest{Set: set, Ids: ids, Owner: call.Owner})
		return res.GetStatus(), res.GetUnlocked(), err
	case idset.Rollback:
		res, err := service.RollbackIDs(ctx, &oncelogv1.RollbackIDsRequest{Set: set, Ids: ids, Owner: call.Owner})
		return res.GetStatus(), nil, err
	case idset.Forget:
		res, err := service.ForgetIDs(ctx, &oncelogv1.ForgetIDsRequest{Set: set, Ids: ids, Owner: call.Owner})
		return res.GetStatus(), nil, err
	default:
		res, err := service.CheckIDs(ctx, &oncelogv1.CheckIDsRequest{Set: set, Ids: ids, Owner: call.Owner})
		return res.GetStatus(), nil, err
	}
}

// idBytes views IDs as a message's bytes without copying them. They must not be changed.
func idBytes(ids []string) [][]byte {
	views := make([][]byte, len(ids))
	for i, id := range ids {
		views[i] = unsafe.Slice(unsafe.StringData(id), len(id))
	}
	return views
}

// IDStrings views a message's IDs as strings without copying them. The message must not change afterwards.
func IDStrings(ids [][]byte) []string {
	views := make([]string, len(ids))
	for i, id := range ids {
		views[i] = unsafe.String(unsafe.SliceData(id), len(id))
	}
	return views
}

// CeilMillis rounds d away from zero, so that a short duration is not taken for none.
func CeilMillis(d time.Duration) int64 {
	ms := d.Milliseconds()
	switch rest := d % time.Millisecond; {
	case rest > 0:
		ms++
	case rest < 0:
		ms--
	}
	return ms
}
