package main

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/oncelogtest"
)

// post sends a body to a topic over HTTP, with headers as pairs, and returns the answer.
func (c *cli) post(topic, query, body string, headers ...string) string {
	c.t.Helper()
	req, _ := http.NewRequestWithContext(c.t.Context(), http.MethodPost, c.srv.URL()+"/v1/topics/"+topic+"/records?"+query, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		c.t.Fatal(err)
	}
	defer res.Body.Close()
	answer, _ := io.ReadAll(res.Body)
	return string(answer)
}

func (c *cli) kafka(opts ...kgo.Opt) *kgo.Client {
	cl, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.srv.KafkaAddr()))...)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(cl.Close)
	return cl
}

// sendKafka sends one record, with headers as pairs.
func (c *cli) sendKafka(topic, value string, headers ...string) error {
	r := &kgo.Record{Topic: topic, Value: []byte(value)}
	for i := 0; i < len(headers); i += 2 {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: headers[i], Value: []byte(headers[i+1])})
	}
	return c.kafka().ProduceSync(c.t.Context(), r).FirstErr()
}

func TestEveryWayInMakesTheSameID(t *testing.T) {
	const event, joined = `{"source":"sh\u006fp","id":12345678901234567890}`, `["shop","12345678901234567890"]`
	c := newCLI(t)
	for topic, source := range map[string]string{"one": "header:id", "fields": "json:source,json:id", "headers": "header:ce_source,header:ce_id"} {
		c.ok("topic", "create", topic, "--partitions", "3", "--set", "dedup.window.ms=1d", "--set", "dedup.id="+source)
		if err := c.sendKafka(topic, event, "id", joined, "ce_source", "shop", "ce_id", "12345678901234567890"); err != nil {
			t.Fatal(err)
		}
		mentions(t, c.ok("consume", topic, "--json"), `"id":"[\"shop\",\"12345678901234567890\"]"`)
		mentions(t, c.post(topic, "format=raw&id_field=source&id_field=id", event), `"duplicate":true`)
		mentions(t, c.post(topic, "format=raw&id_header=ce-source&id_field=id", event, "Ce-Source", "shop"), `"duplicate":true`)
		c.ok("produce", topic, c.file("rows.csv", "source,id\nshop,12345678901234567890\ntill,12345678901234567890\nab,c\na,bc\n"),
			"--header-line", "1", "--id", "source", "--id", "id")
		c.said("stored 3 records, 1 duplicate")
	}
}

func TestMissesAndRefusalsAreShown(t *testing.T) {
	c := newCLI(t)
	c.ok("topic", "create", "t", "--set", "dedup.window.ms=1d")
	if err := c.sendKafka("t", "v", "other", "1"); err != nil {
		t.Fatal(err)
	}
	if c.sendKafka("t", "v", "id", "") == nil || c.sendKafka("t", "v", "ID", "1") == nil {
		t.Error("a record with an empty or miscased ID header was stored")
	}
	mentions(t, c.post("t", "format=raw&id_field=id", `{"id":"1.23457E+11"}`), "rounded")
	mentions(t, c.post("t", "", `{"id":"1.23457E+11","value":"v"}`), "rounded")
	c.ok("topic", "alter", "t", "--set", "dedup.missing=refuse")
	c.stdin = "v\n"
	c.fails(exitFailure, "dedup.missing=refuse", "produce", "t")

	mentions(t, c.ok("topic", "describe", "t"), "Records without ID 1")
	mentions(t, c.ok("status", "--check"), "t id_empty 1", "t id_header_case 1", "t id_rounded 2", "t id_missing 1", "case matters")
	mentions(t, c.ok("status", "--json"), `"records_without_id":1`)

	c.ok("topic", "delete", "t")
	c.ok("topic", "create", "t")
	if status := c.ok("status"); strings.Contains(status, "id_empty") {
		t.Errorf("a new topic has its namesake's refusals: %s", status)
	}
}

func TestADefaultWindowSkipsConnectsDeadLetterTopic(t *testing.T) {
	c := newCLI(t, oncelogtest.WithSettings(map[string]string{"dedup.window.ms": "1d"}))
	for topic, client := range map[string]string{"failed": "connector-dlq-adminclient-", "orders": "connector-adminclient-source-0"} {
		req := kmsg.NewPtrCreateTopicsRequest()
		req.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}}
		if _, err := req.RequestWith(t.Context(), c.kafka(kgo.ClientID(client))); err != nil {
			t.Fatal(err)
		}
	}
	mentions(t, c.ok("topic", "describe", "failed", "--all"), "dedup.window.ms 0")
	mentions(t, c.ok("topic", "describe", "orders", "--all"), "dedup.window.ms 86400000")
}
