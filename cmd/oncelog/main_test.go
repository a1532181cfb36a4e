package main

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestWrongUsageExitsTwo(t *testing.T) {
	c := &cli{t: t}
	for line, want := range map[string]string{
		"prodce":                              `did you mean "produce"`,
		"topic lst":                           `did you mean "list"`,
		"topic create":                        "1 arg",
		"topic create t --set novalue":        "NAME=VALUE",
		"topic create t --partitions 0":       "at least 1",
		"topic alter t":                       "set unset partitions",
		"topic truncate t":                    "before",
		"topic list --user ann":               "--password-file",
		"topic list --server ftp://host":      "--server",
		"consume t --from yesterday":          "not a position",
		"consume t --partition -1":            "from 0 up",
		"consume t --exec true":               "--cursor",
		"produce t --format xml":              "lines, jsonl",
		"produce t --id=":                     "name of a field",
		"produce t --time a --timezone Mars":  "not a time zone",
		"produce t --time a --time-format Qq": "dmy",
		"serve --sync sometimes":              "always or never",
		"serve --max-disk lots":               "max-disk",
		"serve --cluster 1=a:1,1=b:1":         "twice",
		"serve --set num.partition=3":         "num.partitions",
		"serve --tls-cert c.pem":              "--tls-key",
		"bench --writers 0":                   "above zero",
		"version --frobnicate":                "unknown flag",
	} {
		c.fails(exitUsage, want, strings.Fields(line)...)
	}
	c.env = map[string]string{"ONCELOG_MAX_DISK": "lots"}
	c.fails(exitUsage, "ONCELOG_MAX_DISK", "serve")
}

func TestHelpVersionAndCompletion(t *testing.T) {
	c := newCLI(t)
	mentions(t, c.ok(), "produce", "consume", "serve")
	mentions(t, c.ok("version"), "oncelog "+buildVersion())
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		mentions(t, c.ok("completion", shell), "__complete")
	}
	c.ok("topic", "create", "orders")
	mentions(t, c.ok("__complete", "consume", ""), "orders")
}

func TestAnAbsentServerIsNamed(t *testing.T) {
	gone := httptest.NewServer(nil)
	c := &cli{t: t, env: map[string]string{"ONCELOG_SERVER": gone.URL}}
	c.fails(exitFailure, "404", "topic", "list")
	gone.Close()
	c.fails(exitFailure, "oncelog serve", "topic", "list")
	c.stdin = "a\n"
	c.fails(exitFailure, gone.URL, "produce", "t")

	c.env["ONCELOG_SERVER"] += "," + newCLI(t).srv.URL()
	c.ok("topic", "list")
	c.ok("consume", "--help")
}

func TestServeTakesFlagsVariablesAndAFile(t *testing.T) {
	c := &cli{t: t, env: map[string]string{
		"ONCELOG_DATA": t.TempDir(), "ONCELOG_KAFKA": "127.0.0.1:0", "ONCELOG_HTTP": "the flag wins",
		"ONCELOG_SET": "segment.bytes=2MiB retention.ms=2d",
	}}
	c.env["ONCELOG_CONFIG"] = c.file("server.properties", "\uFEFF# defaults\r\nnum.partitions : 3\r\nsegment.bytes=1MiB\r\n")
	serve := func() (*running, string) {
		r := c.start(nil, "serve", "--http", "127.0.0.1:0", "--sync", "never", "--set", "retention.ms=1d")
		return r, regexp.MustCompile(`http://\S+`).FindString(r.stderr.await(t, "serving"))
	}
	first, url := serve()
	c.stdin = "kept\n"
	c.ok("produce", "t", "--server", url)
	mentions(t, c.ok("topic", "describe", "t", "--json", "--server", url), `"partitions":3`, `"segment.bytes":"2097152"`, `"retention.ms":"86400000"`)
	c.fails(exitFailure, c.env["ONCELOG_DATA"], "serve", "--http", "127.0.0.1:0")
	if status := first.stop(); status != 0 {
		t.Fatalf("serve exited %d: %s", status, &first.stderr)
	}
	_, url = serve()
	c.prints("kept\n", "consume", "t", "--server", url)
}

func TestProperties(t *testing.T) {
	got, err := parseProperties("! note\na=1\n b : x\\:y \nc 3\nd=one,\\\n   two\ne=\na=2\rf=back\\\\\n")
	if want := map[string]string{"a": "2", "b": "x:y", "c": "3", "d": "one,two", "e": "", "f": `back\`}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := parseProperties("a=1\n[section]\n"); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("got %v", err)
	}
}

func FuzzProperties(f *testing.F) {
	f.Add("a=1\\\n2\n#c\nb:\\")
	f.Fuzz(func(t *testing.T, text string) {
		values, _ := parseProperties(text)
		if _, ok := values[""]; ok {
			t.Fatalf("%q gave a setting with no name", text)
		}
	})
}

func TestTopicCommands(t *testing.T) {
	c := newCLI(t)
	c.ok("topic", "create", "t", "--partitions", "2", "--set", "cleanup.policy=compact,delete", "--set", "retention.ms=7d")
	c.fails(exitFailure, "exists", "topic", "create", "t")
	c.fails(exitFailure, "../x", "topic", "create", "../x")
	c.fails(exitFailure, "retention.ms", "topic", "alter", "t", "--set", "retention.sm=1", "--partitions", "9")
	c.ok("topic", "alter", "t", "--unset", "cleanup.policy", "--partitions", "3")
	mentions(t, c.ok("topic", "list"), "t 3 1 retention.ms=604800000")

	c.stdin = "a\nb\nc\n"
	c.ok("produce", "t", "--partition", "1")
	c.fails(exitFailure, "t-0", "topic", "truncate", "t", "--before", "2")
	mentions(t, c.ok("topic", "truncate", "t", "--before", "latest", "--dry-run"), "1 0 3")
	mentions(t, c.ok("topic", "delete", "t", "--dry-run"), "1 0 3")
	c.prints("a\nb\nc\n", "consume", "t")
	c.ok("topic", "truncate", "t", "--before", "-1d")
	c.ok("topic", "truncate", "t", "--before", "2", "--partition", "1")
	c.prints("c\n", "consume", "t")
	mentions(t, c.ok("topic", "describe", "t", "--json"), `"end":3`, `"start":2`)

	c.ok("topic", "delete", "t")
	c.prints(`{"topics":[]}`+"\n", "topic", "list", "--json")
	c.fails(exitFailure, `"t"`, "consume", "t")
}

func TestStatus(t *testing.T) {
	c := newCLI(t)
	mentions(t, c.ok("status", "--check"), "Disk:", "1 up", "Blocking cleaning none", "Problems none")
	c.ok("topic", "create", "t", "--set", "retention.cursors=wait")
	c.stdin = "a\n"
	c.ok("produce", "t")
	c.ok("consume", "t", "--cursor", "billing")
	c.stdin = "b\nc\n"
	c.ok("produce", "t")
	mentions(t, c.ok("status", "--check"), "t 1 1 3", "billing t 2", `t-0: cursor "billing" at offset 1 holds back`)

	c.ok("topic", "truncate", "t", "--before", "2")
	if status, out := c.run("status", "--check", "--json"); status != exitFailure || !strings.Contains(out, `"missed":1`) {
		t.Errorf("with a missed record, status exited %d: %s", status, out)
	}
}

func TestStatusNamesAnOpenTransaction(t *testing.T) {
	c := newCLI(t)
	c.ok("topic", "create", "t")
	producer, err := kgo.NewClient(kgo.SeedBrokers(c.srv.KafkaAddr()), kgo.TransactionalID("slow"))
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	if err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte("a")}).FirstErr()); err != nil {
		t.Fatal(err)
	}
	mentions(t, c.ok("status"), `Open transactions 1; the oldest is "slow"`, "open transaction holds back cleaning and readers from offset 0")
	c.prints("", "consume", "t")
	c.prints("a\n", "consume", "t", "--uncommitted")
}

func TestBenchCleansUp(t *testing.T) {
	c := newCLI(t)
	var report struct{ Results []measurement }
	if err := json.Unmarshal([]byte(c.ok("bench", "--duration", "10ms", "--batch", "10", "--partitions", "2", "--json")), &report); err != nil {
		t.Fatal(err)
	}
	if r := report.Results; len(r) != 5 || r[0].Records < 80 || r[1].Records != r[0].Records || r[4].P99Ms <= 0 {
		t.Errorf("got %+v", r)
	}
	c.prints(`{"topics":[]}`+"\n", "topic", "list", "--json")
}
