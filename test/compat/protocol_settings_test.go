package compat

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// stockTopic returns all that Kafka says of a new topic's settings, as NAME=VALUE. The transcript keeps
// the list for the brokers that are compared with it.
func (s *session) stockTopic() (all []string) {
	const label = "a stock topic"
	if s.kind != "kafka" {
		s.transcript.noted[label] = true
		return strings.Fields(s.transcript.want[label])
	}
	for _, c := range call(s, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: s.topic(1)},
	}}).Resources[0].Configs {
		all = append(all, c.Name+"="+*c.Value)
	}
	slices.Sort(all)
	s.note(label, strings.Join(all, " "))
	return all
}

func caseStockSettings(s *session) {
	stock := s.stockTopic()
	topic := s.topic(1, stock...)
	s.store(topic, newBatch("a").compressed("gzip"))
	unset := alterConfigRequest(topic, kmsg.IncrementalAlterConfigOpDelete, "", "")
	unset.Resources[0].Configs = nil
	for _, setting := range stock {
		name, _, _ := strings.Cut(setting, "=")
		s.note(name, s.describeConfig(kmsg.ConfigResourceTypeTopic, topic, name))
		unset.Resources[0].Configs = append(unset.Resources[0].Configs,
			kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete})
	}
	s.note("unsetting them all, as MirrorMaker does", code(call(s, unset).Resources[0].ErrorCode))
	for _, size := range []string{"104857600", "2147483647", "2147483648"} {
		s.note("max.message.bytes="+size, s.alterConfig(topic, kmsg.IncrementalAlterConfigOpSet, "max.message.bytes", size))
	}
}

func caseDecompressedSize(s *session) {
	const name = "max.decompressed.message.bytes"
	topic := s.topic(1, name+"=50")
	for _, size := range []int{44, 45} {
		s.note(words("a compressed value of", size, "bytes"), s.produce(topic, newBatch("a", strings.Repeat("x", size)).compressed("gzip")))
	}
	s.note("an uncompressed one of 100", s.produce(topic, newBatch(strings.Repeat("x", 100))))
	for _, value := range []string{"0", "2147483647"} {
		s.note("a limit of "+value, s.alterConfig(topic, kmsg.IncrementalAlterConfigOpSet, name, value))
	}
}

func caseLiveSettings(s *session) {
	alter := func(op kmsg.IncrementalAlterConfigOp, name, value string) code {
		req := alterConfigRequest("", op, name, value)
		req.Resources[0].ResourceType = kmsg.ConfigResourceTypeBroker
		return code(call(s, req).Resources[0].ErrorCode)
	}
	// The broker is shared, so these values must not trouble other cases.
	live := [][2]string{
		{"log.cleaner.backoff.ms", "150"}, {"log.cleaner.dedupe.buffer.size", "100000000"},
		{"max.connections", "500"}, {"max.connections.per.ip", "499"},
	}
	var names []string
	for _, setting := range live {
		names = append(names, setting[0])
		s.note("setting "+setting[0], alter(kmsg.IncrementalAlterConfigOpSet, setting[0], setting[1]))
	}
	s.noteSoon("the broker then", func() any { return s.describeConfig(kmsg.ConfigResourceTypeBroker, "1", names...) })
	for _, name := range names {
		s.note("unsetting "+name, alter(kmsg.IncrementalAlterConfigOpDelete, name, ""))
	}
	s.note("one that is fixed", alter(kmsg.IncrementalAlterConfigOpSet, "socket.request.max.bytes", "1000000"))
	s.note("the broker's ID and rack", s.describeConfig(kmsg.ConfigResourceTypeBroker, "1", "node.id", "broker.rack"))
}
