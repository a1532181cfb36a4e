package throttle

import (
	"context"
	"io"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/security/quota"
)

// ClientIDHeader gives a request's client ID.
const ClientIDHeader = "Oncelog-Client-Id"

// A paced reply is written in steps of this share of a second's quota, within these sizes.
const (
	stepsPerSecond = 10
	stepBytesMin   = 512
	stepBytesMax   = 256 << 10
)

var errInTheWay = fault.New(fault.Busy, "this read is over its quota, and held memory that others wait for")

// TimedBody is a request's body that must arrive in time. A wait for a quota does not count.
type TimedBody interface {
	// Excuse stops the body's clock until the function that it returns is called.
	Excuse() (resume func())
}

// Handler applies quotas to the requests for next, whose contexts carry their principals.
// refuse answers a request whose wait was ended, as by a shutdown.
func Handler(b *broker.Broker, next http.Handler, refuse func(http.ResponseWriter, *http.Request, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kind, limited := kindOf(r)
		// A read may stream for so long that a quota is set meanwhile.
		if !limited || kind != quota.Fetch && !b.HasQuotas() {
			next.ServeHTTP(w, r)
			return
		}
		out := &reply{ResponseWriter: w, b: b, request: r, paced: kind == quota.Fetch}
		if b.HasQuotas() {
			client := out.client()
			if err := out.admit(&client, kind); err != nil {
				refuse(w, r, err)
				return
			}
			ctx := r.Context()
			if client.Rate(quota.Request) != 0 {
				ctx, out.stopwatch = quota.StartStopwatch(ctx, client)
				defer out.stopwatch.Stop()
			}
			r = r.WithContext(ctx)
			r.Body = &body{r.Body, out, client, kind == quota.Produce}
		}
		if next.ServeHTTP(out, r); out.cut != nil {
			panic(http.ErrAbortHandler) // A broken response keeps a client from taking a part for the whole.
		}
	})
}

// kindOf returns the quota of bytes that a request counts against, or Request if only its time counts.
// Probes, metrics, the console's files, logins and backups are not limited.
func kindOf(r *http.Request) (kind quota.Kind, limited bool) {
	if leasesJobs(r) {
		return quota.Fetch, true
	}
	switch path := r.URL.Path; path {
	case oncelogv1connect.RecordServiceAppendProcedure, oncelogv1connect.TxnServiceAppendAtomicProcedure, oncelogv1connect.TxnServicePrepareTxnProcedure:
		return quota.Produce, true
	case oncelogv1connect.RecordServiceReadProcedure, oncelogv1connect.CursorServiceReadCursorProcedure, oncelogv1connect.QueueServiceListDeadJobsProcedure:
		return quota.Fetch, true
	case oncelogv1connect.ConsoleServiceReadPageProcedure:
		return quota.Fetch, true
	case oncelogv1connect.StorageServiceBackupProcedure, "/v1/login", "/v1/logout":
		return 0, false
	case "/lock", "/commit", "/rollback": // Shackle's routes have no prefix.
		return quota.Request, true
	default:
		if !strings.HasPrefix(path, "/v1/") || !strings.HasSuffix(path, "/records") {
			return quota.Request, strings.HasPrefix(path, "/v1/") || strings.HasPrefix(path, "/oncelog.")
		}
	}
	if r.Method == http.MethodPost {
		return quota.Produce, true
	}
	return quota.Fetch, true
}

// leasesJobs reports whether r receives from a queue. Its reply is not paced, since the
// leases would run out on the way. The client's next read waits instead.
func leasesJobs(r *http.Request) bool {
	path := r.URL.Path
	return path == oncelogv1connect.QueueServiceReceiveJobsProcedure || strings.HasPrefix(path, "/v1/queues/") && strings.HasSuffix(path, "/receive")
}

// body charges produced bytes as they are read. Waiting for them is not request time.
type body struct {
	io.ReadCloser
	reply    *reply
	client   quota.Client
	produces bool
}

func (b *body) Read(p []byte) (int, error) {
	b.reply.stopwatch.Stop()
	defer b.reply.stopwatch.Resume()
	n, err := b.ReadCloser.Read(p)
	if b.produces {
		b.client.ChargeBytes(quota.Produce, n)
	}
	return n, err
}

// reply paces fetched bytes. Waiting for the client to take them is not request time.
type reply struct {
	http.ResponseWriter
	b         *broker.Broker
	request   *http.Request
	paced     bool
	stopwatch *quota.Stopwatch
	cut       error // why a pause failed, after which nothing more is written
}

func (w *reply) client() quota.Client {
	id := w.request.Header.Get(ClientIDHeader)
	return w.b.QuotaClient(w.request.Context(), id[:min(len(id), quota.NameBytesMax+1)]) // As on Kafka's port.
}

// admit waits out what the client owes, before the request has taken any memory.
func (w *reply) admit(client *quota.Client, kind quota.Kind) error {
	owed := max(client.Owed(kind), client.Owed(quota.Request))
	if owed == 0 {
		return nil
	}
	if timed, ok := w.request.Body.(TimedBody); ok {
		defer timed.Excuse()()
	}
	return w.b.Throttle(w.request.Context(), client, owed)
}

func (w *reply) Write(p []byte) (written int, err error) {
	if w.cut != nil {
		return 0, w.cut
	}
	w.stopwatch.Stop()
	defer w.stopwatch.Resume()
	if !w.paced || !w.b.HasQuotas() {
		return w.ResponseWriter.Write(p)
	}
	if leasesJobs(w.request) {
		client := w.client()
		client.ChargeBytes(quota.Fetch, len(p))
		return w.ResponseWriter.Write(p)
	}
	// Like a slow reader, a paced one is cut off if others need its memory.
	ctx, cancel := context.WithCancelCause(w.request.Context())
	defer cancel(nil)
	if account := budget.AccountOf(ctx); account != nil {
		watch := budget.Watch{Account: account, Idle: math.MaxInt64, Cut: func() { cancel(errInTheWay) }}
		watch.Start()
		defer watch.Stop()
	}
	for {
		client, step := w.client(), p[written:]
		if rate := client.Rate(quota.Fetch); rate != 0 {
			step = step[:min(len(step), int(min(max(rate/stepsPerSecond, stepBytesMin), stepBytesMax)))]
		}
		if w.cut = w.pause(ctx, &client, max(client.ChargeBytes(quota.Fetch, len(step)), client.Owed(quota.Request))); w.cut != nil {
			return written, w.cut
		}
		n, err := w.ResponseWriter.Write(step)
		if written += n; err != nil || written == len(p) {
			return written, err
		}
	}
}

// pause waits in the middle of a reply.
func (w *reply) pause(ctx context.Context, client *quota.Client, d time.Duration) error {
	if d == 0 {
		return nil
	}
	if err := w.FlushError(); err != nil {
		return err
	}
	return w.b.Throttle(ctx, client, d)
}

func (w *reply) FlushError() error {
	w.stopwatch.Stop()
	defer w.stopwatch.Resume()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *reply) Flush() { _ = w.FlushError() } // The next write fails too.

func (w *reply) Unwrap() http.ResponseWriter { return w.ResponseWriter }
