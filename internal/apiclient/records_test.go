package apiclient

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
)

// undecided is a server that never knows whether an append was stored.
type undecided struct {
	oncelogv1connect.RecordServiceClient
	lastAttempt time.Time
}

func (u *undecided) Append(context.Context, *oncelogv1.AppendRequest) (*oncelogv1.AppendResponse, error) {
	u.lastAttempt = time.Now()
	return nil, fault.OutcomeUnknown
}

func TestAnAppendIsNotSentAgainOnceItsSessionMayBeForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, err := New(Config{Addresses: "127.0.0.1:0", RetryFor: 2 * partition.SessionExpiry})
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		server, began := new(undecided), time.Now()
		conn.records = server
		conn.reached.Store(true)
		_, err = conn.Append(t.Context(), &oncelogv1.AppendRequest{}, make([]record.Record, 1), 1)
		if tried := server.lastAttempt.Sub(began); !errors.Is(err, fault.OutcomeUnknown) || tried < time.Minute || tried > partition.SessionExpiry/2 {
			t.Fatalf("it tried for %v, and gave %v", tried, err)
		}
	})
}
