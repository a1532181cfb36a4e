package kafka

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/txn"
)

// ListTransactions v0-2. Clients ask every broker, so each lists the IDs that it coordinates.

// txnPatternBytesMax bounds the work of compiling a client's regular expression.
const txnPatternBytesMax = 1024

func listTransactions(c *call, req *kmsg.ListTransactionsRequest, resp *kmsg.ListTransactionsResponse) {
	pattern := cmp.Or(orEmpty(req.TransactionalIDPattern), "(?s).*")
	var matcher *regexp.Regexp
	if len(pattern) <= txnPatternBytesMax {
		matcher, _ = regexp.Compile("^(?:" + pattern + ")$")
	}
	if matcher == nil {
		resp.ErrorCode = fault.InvalidPattern.Kafka()
		return
	}
	for _, name := range req.StateFilters {
		known := name == "Dead" || name == "PrepareEpochFence" // Kafka has these, and no ID is ever in them here.
		for state := txn.Empty; state <= txn.CompleteAbort; state++ {
			known = known || name == state.String()
		}
		if !known {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, name)
		}
	}

	all, err := c.broker.Txns(c.ctx, broker.TxnQuery{Local: true})
	resp.ErrorCode = coordinatorCode(err)
	for _, t := range all {
		switch {
		case len(req.StateFilters) > 0 && !slices.Contains(req.StateFilters, t.State.String()):
		case len(req.ProducerIDFilters) > 0 && !slices.Contains(req.ProducerIDFilters, t.Producer.ID):
		case req.Version >= 1 && req.DurationFilterMillis >= 0 && (t.Began.IsZero() || time.Since(t.Began).Milliseconds() <= req.DurationFilterMillis):
		case matcher.MatchString(t.ID):
			resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: t.ID, ProducerID: t.Producer.ID, TransactionState: t.State.String(),
			})
		}
	}
}
