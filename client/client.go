package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"sync"
	"time"

	"github.com/oncelog/oncelog"

	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
)

// Option adjusts [Dial].
type Option func(*options)

type options struct {
	apiclient.Config
	writerLease time.Duration
}

// WithLogin logs in to a server that runs with --auth. Use https with it, since each request carries the password.
func WithLogin(user, password string) Option {
	return func(o *options) { o.User, o.Password = user, password }
}

// WithToken logs in with OAuth bearer tokens. Use https with it. token is called for each request, also
// concurrently, so it should keep a token until shortly before that expires, as an oauth2.TokenSource does.
// A read that outlasts its token goes on with the next.
func WithToken(token func(context.Context) (string, error)) Option {
	return func(o *options) { o.Token = token }
}

// WithTLS sets the TLS configuration for https addresses. The default trusts the system's authorities.
// A certificate in it logs in to a server that has ssl.client.auth.
func WithTLS(config *tls.Config) Option { return func(o *options) { o.TLS = config } }

// WithRetryFor sets how long a call keeps trying after its first failure. The default is
// 30 seconds. An append tries for 30 minutes at most. It is like Kafka's delivery.timeout.ms.
func WithRetryFor(d time.Duration) Option { return func(o *options) { o.RetryFor = d } }

// WithWriterLease sets how long an exclusive writer goes on fencing others after its process
// has died or been cut off. The default is 10 seconds. A writer renews it three times as often.
func WithWriterLease(d time.Duration) Option { return func(o *options) { o.writerLease = d } }

const (
	defaultWriterLease = 10 * time.Second
	writerLeaseMin     = 30 * time.Millisecond
	// healthTimeout finds a silent node in 6 s, in time to renew a writer's default lease through another.
	healthTimeout = 3 * time.Second
)

// Client is a store on a server or a cluster. It is the library's type, so code that takes
// an [*oncelog.Store] runs on either.
type Client = oncelog.Store

// Topic is the library's type too.
type Topic = oncelog.Topic

// remote is the backend that calls a server's gRPC API.
type remote struct {
	options options
	conn    *apiclient.Conn
	topics  oncelogv1connect.TopicServiceClient
	records oncelogv1connect.RecordServiceClient
	cursors oncelogv1connect.CursorServiceClient
	jobs    oncelogv1connect.QueueServiceClient
	ids     oncelogv1connect.IDServiceClient
	storage oncelogv1connect.StorageServiceClient
	txns    oncelogv1connect.TxnServiceClient

	txnSessions chan uint64 // the idle ones

	background sync.WaitGroup // queues' senders and writers' renewals
	mu         sync.Mutex
	closed     bool
	queues     map[logID]*queue
	queued     int       // bytes in all queues
	room       sync.Cond // signalled when queued falls
	writers    map[*writer]bool
}

// Dial returns a client for a server's URL, or for several nodes' with commas between.
// It connects on first use. Until a server has answered once, a call that reaches none
// fails at once, so a wrong address shows.
//
// The client's Close finishes the asynchronous appends under way and releases open writers,
// taking at most the time of [WithRetryFor]. Then it ends all other calls with [oncelog.ErrClosed].
func Dial(addresses string, opts ...Option) (*Client, error) {
	o := options{Config: apiclient.Config{Addresses: addresses, HealthTimeout: healthTimeout}}
	for _, apply := range opts {
		apply(&o)
	}
	o.RetryFor = cmp.Or(o.RetryFor, apiclient.DefaultRetryFor)
	o.writerLease = max(cmp.Or(o.writerLease, defaultWriterLease), writerLeaseMin)
	conn, err := apiclient.New(o.Config)
	if err != nil {
		return nil, err
	}
	c := &remote{
		options: o,
		conn:    conn,
		topics:  apiclient.Stub(conn, oncelogv1connect.NewTopicServiceClient),
		records: apiclient.Stub(conn, oncelogv1connect.NewRecordServiceClient),
		cursors: apiclient.Stub(conn, oncelogv1connect.NewCursorServiceClient),
		jobs:    apiclient.Stub(conn, oncelogv1connect.NewQueueServiceClient),
		ids:     apiclient.Stub(conn, oncelogv1connect.NewIDServiceClient),
		storage: apiclient.Stub(conn, oncelogv1connect.NewStorageServiceClient),
		txns:    apiclient.Stub(conn, oncelogv1connect.NewTxnServiceClient),
		queues:  map[logID]*queue{},
		writers: map[*writer]bool{},

		txnSessions: make(chan uint64, idleTxnSessionsMax),
	}
	c.room.L = &c.mu
	return oncelog.NewStore(c), nil
}

// Close waits for the asynchronous appends and releases the writers, for RetryFor at most.
func (c *remote) Close() error {
	c.mu.Lock()
	c.closed = true
	c.room.Broadcast()
	var newest []*pending
	for _, q := range c.queues {
		newest = append(newest, q.newest)
	}
	writers := c.writers
	c.writers = nil
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), c.options.RetryFor)
	defer cancel()
	_ = awaitAll(ctx, newest) // Those that are left fail when the connection closes.
	for w := range writers {
		_ = w.release(ctx) // If this fails, the lease runs out.
	}
	c.conn.Close()
	c.background.Wait()
	return nil
}
