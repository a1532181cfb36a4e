package compat

import (
	"strings"
	"syscall"
	"testing"
)

// dimmed waits until the first element that a selector matches is dimmed, or is not.
func (b *browser) dimmed(selector string, want bool) {
	b.t.Helper()
	eventually(b.t, func() error {
		return need(want == evaluate[bool](b, `(selector) => {
			let e = document.querySelector(selector);
			while (e && getComputedStyle(e).opacity === "1") e = e.parentElement;
			return !!e;
		}`, selector), "%s: dimmed is not %v", selector, want)
	})
}

func TestConsoleSaysWhenTheServerIsAway(t *testing.T) {
	consoleTest(t)
	server := private(t, "oncelog")
	topic, node := server.topic(1), server.nodes[0]
	server.fillPartitions(topic, 1, 3)
	pages := []struct {
		address, data string
		tab           *browser
	}{{address: "topics/" + topic + "/records", data: ".record"}, {address: "topics/" + topic + "/settings", data: "td"}, {address: "", data: ".chart"}}
	for i := range pages {
		pages[i].tab = openBrowser(t, node.URL())
		pages[i].tab.visit(pages[i].address)
		pages[i].tab.sees("node 1", topic)
	}
	records := pages[0].tab
	records.sees("0/2")
	for _, outage := range []struct {
		says       string
		begin, end func()
	}{
		{"No answer yet", func() { node.Signal(syscall.SIGSTOP) }, func() { node.Signal(syscall.SIGCONT) }},
		{"Disconnected", node.Kill, func() { must(t, node.Start()) }},
	} {
		outage.begin()
		for _, p := range pages {
			p.tab.sees(outage.says, "What is dimmed dates from")
			p.tab.dimmed(p.data, true)
		}
		records.inspect("away")
		records.press("Show")
		records.lacks("0/2")
		outage.end()
		records.sees("0/2")
		for _, p := range pages {
			p.tab.lacks(outage.says)
			p.tab.dimmed(p.data, false)
		}
	}
}

func TestConsoleOnADeletedTopic(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	topic := server.topic(1, "retention.ms=86400000")
	server.fillPartitions(topic, 1, 3)
	records := openBrowser(t, server.nodes[0].URL())
	settings := records.another(records.url)
	settings.visit("topics/" + topic + "/settings")
	settings.sees("1 setting made on this topic")
	records.visit("topics/" + topic + "/records")
	records.sees("0/2")
	records.fill("From", "99\r")
	records.sees("is past the end")
	records.lacks("0/2")
	records.fill("From", "0\r")
	records.sees("0/2")

	records.press("Send a record")
	records.fill("Value", "late")
	server.cli(nil, "topic", "delete", topic)
	records.sees("Not found")
	records.lacks("0/2")
	records.press("Send")
	eventually(t, func() error { return need(len(records.all("dialog .problem")) == 1, "the send is not refused") })
	if strings.Contains(server.cli(nil, "topic", "list"), topic) {
		t.Fatal("the send made the topic again")
	}
	settings.sees("Not found")
	settings.lacks("retention.ms")
	settings.lists("main button")
	settings.inspect("deleted")

	server.cli(strings.NewReader("reborn\n"), "produce", topic)
	records.sees("reborn")
	records.press("Send")
	records.sees("has been deleted")
	settings.sees("Server defaults")
	settings.lacks("Not found", "made on this topic")
}
