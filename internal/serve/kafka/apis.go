package kafka

import (
	"context"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/shard"
)

// apis lists the requests that are served. Each handler is in the file named for its key.
var apis = byKey(
	raw(kmsg.Produce, serveProduce, api{min: 3, max: 13, frameBytesMax: math.MaxInt32}),
	raw(kmsg.Fetch, serveFetch, api{min: 4, max: 18, frameBytesMax: 4 * frameMedium, waits: true}),
	decoded(listOffsets, api{min: 1, max: 11, frameBytesMax: frameMedium}),
	decoded(metadata, api{min: 0, max: 13, frameBytesMax: frameMedium, repeatable: true}),
	decoded(offsetCommit, api{min: 2, max: 10, frameBytesMax: frameLarge}),
	decoded(offsetFetch, api{min: 1, max: 10, frameBytesMax: frameMedium, repeatable: true}),
	decoded(findCoordinator, api{min: 0, max: 6, frameBytesMax: frameMedium}),
	decoded(joinGroup, api{min: 0, max: 9, frameBytesMax: frameLarge, waits: true}),
	decoded(heartbeat, api{min: 0, max: 4, frameBytesMax: frameSmall}),
	decoded(leaveGroup, api{min: 0, max: 5, frameBytesMax: frameMedium}),
	decoded(syncGroup, api{min: 0, max: 5, frameBytesMax: frameLarge, waits: true}),
	decoded(describeGroups, api{min: 0, max: 6, frameBytesMax: frameMedium, repeatable: true}),
	decoded(listGroups, api{min: 0, max: 5, frameBytesMax: frameSmall, repeatable: true}),
	decoded(saslHandshake, api{min: 0, max: 1, frameBytesMax: frameSmall, beforeLogin: true}),
	raw(kmsg.ApiVersions, serveAPIVersions, api{min: 0, max: 4, frameBytesMax: frameSmall, beforeLogin: true}),
	decoded(createTopics, api{min: 2, max: 7, frameBytesMax: frameMedium}),
	decoded(deleteTopics, api{min: 1, max: 6, frameBytesMax: frameMedium}),
	decoded(deleteRecords, api{min: 0, max: 2, frameBytesMax: frameMedium}),
	decoded(initProducerID, api{min: 0, max: 5, frameBytesMax: frameSmall}),
	decoded(offsetForLeaderEpoch, api{min: 2, max: 4, frameBytesMax: frameMedium}),
	decoded(addPartitionsToTxn, api{min: 0, max: 3, frameBytesMax: frameMedium}),
	decoded(addOffsetsToTxn, api{min: 0, max: 4, frameBytesMax: frameSmall}),
	decoded(endTxn, api{min: 0, max: 5, frameBytesMax: frameSmall}),
	decoded(writeTxnMarkers, api{min: 1, max: 2, frameBytesMax: frameMedium}),
	decoded(txnOffsetCommit, api{min: 0, max: 6, frameBytesMax: frameLarge}),
	decoded(describeACLs, api{min: 1, max: 3, frameBytesMax: frameSmall, repeatable: true}),
	decoded(createACLs, api{min: 1, max: 3, frameBytesMax: frameMedium}),
	decoded(deleteACLs, api{min: 1, max: 3, frameBytesMax: frameMedium}),
	decoded(describeConfigs, api{min: 1, max: 4, frameBytesMax: frameMedium, repeatable: true}),
	decoded(alterConfigs, api{min: 0, max: 2, frameBytesMax: frameMedium}),
	decoded(alterReplicaLogDirs, api{min: 1, max: 2, frameBytesMax: frameMedium}),
	decoded(describeLogDirs, api{min: 1, max: 5, frameBytesMax: frameMedium, repeatable: true}),
	decoded(saslAuthenticate, api{min: 0, max: 2, frameBytesMax: frameSmall, beforeLogin: true}),
	decoded(createPartitions, api{min: 0, max: 3, frameBytesMax: frameMedium}),
	decoded(deleteGroups, api{min: 0, max: 3, frameBytesMax: frameMedium}),
	decoded(electLeaders, api{min: 0, max: 2, frameBytesMax: frameMedium}),
	decoded(incrementalAlterConfigs, api{min: 0, max: 1, frameBytesMax: frameMedium}),
	decoded(alterReassignments, api{min: 0, max: 1, frameBytesMax: frameMedium}),
	decoded(listReassignments, api{min: 0, max: 0, frameBytesMax: frameMedium, repeatable: true}),
	decoded(offsetDelete, api{min: 0, max: 0, frameBytesMax: frameMedium}),
	decoded(describeClientQuotas, api{min: 0, max: 1, frameBytesMax: frameSmall, repeatable: true}),
	decoded(alterClientQuotas, api{min: 0, max: 1, frameBytesMax: frameMedium}),
	decoded(describeCredentials, api{min: 0, max: 0, frameBytesMax: frameMedium, repeatable: true}),
	decoded(alterCredentials, api{min: 0, max: 0, frameBytesMax: frameMedium}),
	decoded(describeQuorum, api{min: 0, max: 2, frameBytesMax: frameSmall}),
	decoded(updateFeatures, api{min: 0, max: 2, frameBytesMax: frameSmall}),
	decoded(describeCluster, api{min: 0, max: 2, frameBytesMax: frameSmall}),
	decoded(describeProducers, api{min: 0, max: 0, frameBytesMax: frameMedium, repeatable: true}),
	decoded(describeTransactions, api{min: 0, max: 0, frameBytesMax: frameMedium, repeatable: true}),
	decoded(listTransactions, api{min: 0, max: 2, frameBytesMax: frameSmall, repeatable: true}),
	decoded(consumerGroupHeartbeat, api{min: 0, max: 1, frameBytesMax: 4 * frameMedium, since: shard.Rules2}),
	decoded(consumerGroupDescribe, api{min: 0, max: 1, frameBytesMax: frameMedium, repeatable: true, since: shard.Rules2}),
	decoded(listConfigResources, api{min: 0, max: 1, frameBytesMax: frameSmall, repeatable: true}),
	decoded(describeTopicPartitions, api{min: 0, max: 0, frameBytesMax: frameMedium, repeatable: true}),
	decoded(shareGroupHeartbeat, api{min: 1, max: 1, frameBytesMax: frameMedium, since: shard.Rules2}),
	decoded(shareGroupDescribe, api{min: 1, max: 1, frameBytesMax: frameMedium, repeatable: true, since: shard.Rules2}),
	raw(kmsg.ShareFetch, serveShareFetch, api{min: 1, max: 2, frameBytesMax: frameMedium, waits: true, since: shard.Rules2}),
	decoded(shareAcknowledge, api{min: 1, max: 2, frameBytesMax: frameMedium, since: shard.Rules2}),
	decoded(describeShareGroupOffsets, api{min: 0, max: 1, frameBytesMax: frameMedium, repeatable: true, since: shard.Rules2}),
	decoded(alterShareGroupOffsets, api{min: 0, max: 0, frameBytesMax: frameMedium, since: shard.Rules2}),
	decoded(deleteShareGroupOffsets, api{min: 0, max: 0, frameBytesMax: frameMedium, since: shard.Rules2}),
)

// Caps on a request's size. kmsg allocates up to 90 times what it decodes, so each API
// has the smallest cap that real clients' requests fit in.
const (
	frameSmall  = 64 << 10 // a few names and numbers
	frameMedium = 1 << 20  // lists of topics, partitions or settings
	frameLarge  = 8 << 20  // opaque payloads for every member of a group

	// frameBeforeLogin caps every request of a connection that has yet to log in.
	frameBeforeLogin = 8 << 10
)

// api describes one kind of request.
type api struct {
	min, max      int16 // the versions served
	frameBytesMax int   // a larger request closes the connection
	// waits marks a request that may be parked for long. Shutdown ends its context at
	// once, and lets other kinds of request finish.
	waits bool
	// beforeLogin lets a connection make the request before it has authenticated.
	beforeLogin bool
	// repeatable marks a request that does no harm if handled twice, and whose reply can be far
	// larger than it is. That reply is not kept while it waits for memory, but made again.
	repeatable bool
	// since is the version of the rules that must be in force before the request is advertised.
	since uint16

	key          int16
	flexibleFrom int16 // the first version with tagged fields
	// serve answers a request. body is valid until it returns. An error closes the connection.
	serve func(c *conn, h header, body []byte) error
}

// apiKeysMax is above every key that Kafka has assigned.
const apiKeysMax = 128

// apiTable is indexed by key, and holds nil for a request that is not served.
type apiTable [apiKeysMax]*api

// call is one request on its way through a handler.
type call struct {
	ctx      context.Context // carries the principal, and ends with the connection
	broker   *broker.Broker
	conn     *conn
	clientID string
}

// decoded describes a request that kmsg decodes and encodes. handle fills in resp, which has
// the request's version and Kafka's defaults. It runs on the connection's goroutine, after
// every earlier request of that connection has been answered, and may keep what req holds.
func decoded[Req kmsg.Request, Resp kmsg.Response](handle func(c *call, req Req, resp Resp), a api) *api {
	var kind Req
	return raw(kmsg.Key(kind.Key()), func(c *conn, h header, body []byte) error { return serveDecoded(c, h, body, handle) }, a)
}

func serveDecoded[Req kmsg.Request, Resp kmsg.Response](c *conn, h header, body []byte, handle func(*call, Req, Resp)) error {
	req, call, err := c.begin(h, body)
	if err != nil {
		return err
	}
	if h.api.waits {
		// It may wait for other members' requests, so it must not hold memory that they need.
		// From here on, its payload counts against its consumer group's limits.
		c.in.finish()
	}
	answer := func() kmsg.Response {
		resp := req.ResponseKind()
		handle(call, req.(Req), resp.(Resp))
		return resp
	}
	if h.api.repeatable {
		return c.reply(h, answer)
	}
	resp := answer()
	return c.reply(h, func() kmsg.Response { return resp })
}

// raw describes a request whose handler reads the body and writes the reply itself.
func raw(key kmsg.Key, serve func(c *conn, h header, body []byte) error, a api) *api {
	a.key, a.serve = key.Int16(), serve
	req := key.Request()
	for req.SetVersion(0); !req.IsFlexible() && a.flexibleFrom <= a.max; req.SetVersion(a.flexibleFrom) {
		a.flexibleFrom++
	}
	return &a
}

func byKey(list ...*api) *apiTable {
	var table apiTable
	for _, a := range list {
		if table[a.key] != nil || a.max > kmsg.RequestForKey(a.key).MaxVersion() || a.frameBytesMax == 0 {
			panic(fmt.Sprintf("kafka: %s is listed twice, past kmsg's versions, or with no frame cap", kmsg.NameForKey(a.key)))
		}
		table[a.key] = a
	}
	return &table
}
