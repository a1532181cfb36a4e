package server

import (
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/oncelog/oncelog/internal/security/acl"
)

// scrapesMax bounds the scrapes under way. One more gets a 503.
const scrapesMax = 4

// metrics are one server's. Most are read from the parts' own counters at each scrape.
type metrics struct {
	server   *Server
	registry *prometheus.Registry

	kafkaSeconds *prometheus.HistogramVec
	kafkaByName  sync.Map // spares each request the vector's hashing
	httpSeconds  *prometheus.HistogramVec
}

// sources each report one area's metrics at a scrape.
var sources = []func(*Server, *scrape){
	clockMetrics,
	clusterMetrics,
	diskMetrics,
	groupMetrics,
	topicIDMetrics,
	idSetMetrics,
	journalMetrics,
	topicMetrics,
	kafkaMetrics,
	queueMetrics,
	mirrorMetrics,
	quotaMetrics,
	refusalMetrics,
	rulesMetrics,
	storageMetrics,
	txnMetrics,
	securityMetrics,
}

func newMetrics(s *Server) *metrics {
	seconds := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.0001, 4, 10),
		}, labels)
	}
	m := &metrics{
		server: s, registry: prometheus.NewRegistry(),
		kafkaSeconds: seconds("oncelog_kafka_request_seconds", "Time from reading a Kafka request to its reply, waiting included.", "request"),
		httpSeconds:  seconds("oncelog_http_request_seconds", "Time to answer an HTTP or gRPC request, streaming included.", "route"),
	}
	m.registry.MustRegister(m.kafkaSeconds, m.httpSeconds,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// handler gathers for each caller, since what a scrape may name depends on who asks.
func (m *metrics) handler() http.Handler {
	scrapes := make(chan struct{}, scrapesMax)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case scrapes <- struct{}{}:
			defer func() { <-scrapes }()
		default:
			http.Error(w, "too many scrapes are under way", http.StatusServiceUnavailable)
			return
		}
		own := prometheus.NewRegistry()
		own.MustRegister(sourced{m.server, func(topic string) bool { return m.server.broker.MayDescribe(r.Context(), acl.Topic(topic)) }})
		promhttp.HandlerFor(prometheus.Gatherers{m.registry, own}, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
	})
}

func (m *metrics) observeKafka(request string, took time.Duration) {
	observer, ok := m.kafkaByName.Load(request)
	if !ok {
		observer, _ = m.kafkaByName.LoadOrStore(request, m.kafkaSeconds.WithLabelValues(request))
	}
	observer.(prometheus.Observer).Observe(took.Seconds())
}

// observeHTTP labels by the mux's pattern, never the path, so that clients cannot add series.
func (m *metrics) observeHTTP(mux *http.ServeMux) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		mux.ServeHTTP(w, r)
		if r.Pattern != "" && r.Method != http.MethodConnect {
			m.httpSeconds.WithLabelValues(r.Pattern).Observe(time.Since(began).Seconds())
		}
	})
}

// sourced collects from the sources for one caller.
type sourced struct {
	server *Server
	maySee func(topic string) bool
}

// Describe names nothing, since which series exist depends on the topics.
func (sourced) Describe(chan<- *prometheus.Desc) {}

// Collect runs every source.
func (c sourced) Collect(out chan<- prometheus.Metric) {
	sc := &scrape{out: out, maySee: c.maySee, descs: map[string]*prometheus.Desc{}}
	for _, source := range sources {
		source(c.server, sc)
	}
}

// scrape gathers samples. Names get the prefix oncelog_, and labels are given as a name
// and then a value.
type scrape struct {
	out    chan<- prometheus.Metric
	descs  map[string]*prometheus.Desc
	maySee func(topic string) bool
}

func (sc *scrape) gauge(name, help string, value float64, labels ...string) {
	sc.sample(prometheus.GaugeValue, name, help, value, labels)
}

func (sc *scrape) counter(name, help string, value float64, labels ...string) {
	sc.sample(prometheus.CounterValue, name, help, value, labels)
}

func (sc *scrape) sample(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	var names, values []string
	for i := 0; i < len(labels); i += 2 {
		if labels[i] == "topic" && !sc.maySee(labels[i+1]) {
			return
		}
		names, values = append(names, labels[i]), append(values, labels[i+1])
	}
	desc := sc.descs[name]
	if desc == nil {
		desc = prometheus.NewDesc("oncelog_"+name, help, names, nil)
		sc.descs[name] = desc
	}
	// A label that is not UTF-8, such as a group's name, costs only its own sample.
	if metric, err := prometheus.NewConstMetric(desc, kind, value, values...); err == nil {
		sc.out <- metric
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
