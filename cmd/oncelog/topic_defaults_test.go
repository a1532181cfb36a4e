package main

import (
	"regexp"
	"testing"
)

func TestAFlagWinsUnderAnyNameOfASetting(t *testing.T) {
	c := &cli{t: t, env: map[string]string{"ONCELOG_SET": "retention.bytes=1"}}
	serving := c.start(nil, "serve", "--data", t.TempDir(), "--kafka", "127.0.0.1:0", "--http", "127.0.0.1:0",
		"--config", c.file("server.properties", "retention.ms=1h\n"), "--set", "log.retention.hours=168", "--set", "log.retention.bytes=1GB")
	url := regexp.MustCompile(`http://\S+`).FindString(serving.stderr.await(t, "serving"))
	mentions(t, c.ok("topic", "defaults", "--server", url), "retention.bytes 1000000000", "retention.ms 604800000")
}
