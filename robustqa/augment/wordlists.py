"""Closed lists of English words: what is never replaced, what never replaces, and what reads well in its place."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _notes(text: str) -> dict[str, frozenset[str]]:
    entries = (entry.partition(":") for line in text.splitlines() for entry in line.split(";") if entry)
    return {word.strip(): frozenset(map(str.strip, others.split(","))) - {""} for word, _, others in entries}


QUESTION_WORDS = _words("who whom whose what which when where why how")
NEGATIONS = _words("not no never none nobody nothing nowhere neither nor cannot without except")
NUMBERS = _words("""
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million billion trillion
    dozen half twice first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
""")
MODALS = _words("can could may might must shall should will would cannot ca wo 'll 'd")
DO = _words("do does did")
BE = _words("be am is are was were been being 're 'm")
HAVE = _words("have has had having 've")
SUBJECTS = _words("i you he she it we they who")
DETERMINERS = _words("a an the my your his its our their whose every each another")
PARTICLES = _words("up down out off away back over around round along apart aside forward together through")
PREPOSITIONS = _words("""
    about above across after against among as at before behind between by during for from in into like near of on onto
    since than to toward towards under until upon with within
""")

FUNCTION_WORDS = (
    QUESTION_WORDS | NEGATIONS | NUMBERS | MODALS | DO | BE | HAVE | SUBJECTS | DETERMINERS | PARTICLES | PREPOSITIONS
) | _words("""
    me him her us them this that these those there here and or but if because while though although so then such some
    any all both either other others own same many much more most few fewer less least little several enough very too
    also just only even still yet ever again already once now ago else well far long last next according following
    something anything everything someone anyone everyone somebody anybody everybody please rather quite however
    today tomorrow yesterday tonight done doing non ones
""")

# Their meaning comes from the words around them, so no synonym fits in general.
LIGHT_WORDS = _words("""
    get give go come make take put set let keep hold turn run bring leave look mean play pass call work break
    fall stand move carry draw catch pay lose feel know think say tell find like thing time
""")

# A neighbour of a unit, a relative or a colour is another unit, relative or colour.
EXACT_WORDS = _words("""
    year month week day hour minute night morning afternoon evening century decade spring summer autumn winter
    pound dollar cent mile meter metre foot inch degree percent black white red green blue yellow brown gray grey
    north south east west left right brother sister son daughter husband wife uncle aunt king queen
""")

# WordNet's usage labels miss these: coarse, insulting or dated in the sense that a reader thinks of first.
UNFIT_WORDS = _words("""
    ass arse bitch bastard cock crap cunt dick fuck piss prick pussy screw shit slut tit whore bang bum butt booty
    gay queer fag faggot dyke negro coon spade retard retarded cripple crippled idiot moron imbecile dumb lame
    intercourse erection ejaculate sex sexual rape molest chick broad dame wench maid maiden miss missy lass lad
    fille gal babe chap fella feller lief nigh ere oft anon yon betwixt thence whence hither albeit
""")

# Model-written usage notes: for common words, which replacements read well in the word's everyday sense. WordNet's
# commonest "passage" is a transition, and the nearest vector to "doctor" is a nurse. The notes only veto: a method must
# still find a replacement in its own source. A word with nothing after its colon is left alone, and a word that is not
# here is judged by WordNet's sense counts.
_NOUNS = _notes("""
accident: mishap, incident; activity: pursuit, pastime, event; actor: performer; advantage: benefit
advertisement: ad, advert; advice: guidance, counsel; affair:; agent:; aim: goal, purpose, objective
airliner: plane, aircraft; airport: airfield; amount: quantity, sum; animal: creature; answer: reply, response
apartment: flat; app: application; area: region, zone, district; army: military; art: craft, skill
article: piece, essay, story; attack: assault; attitude: stance, position, outlook, view; attraction: sight
audience: public, crowd; author: writer, narrator; award: prize, honor; baby: infant; background: context, basis, origin
bag: sack; ban: prohibition, restriction; battle: fight; beauty: loveliness, charm, splendor; beginning: start
benefit: advantage; boat: vessel, ship; book: volume, publication, work; boss: chief, employer; boy: youngster, youth
bravery: courage, valor; building: structure; business: company, firm, enterprise; camp: campsite
candidate: applicant, contender; car: automobile, auto, vehicle; carmaker: automaker, manufacturer; cash: money
cause: source, origin; center:; chance: opportunity, prospect; change: alteration, modification, shift, adjustment
character:; child: kid, youngster; choice: option, selection, pick; city: town, metropolis; class:; cliff: bluff, crag
club: association; college: university; color: shade, hue; company: firm, business, corporation; competition: contest
condition:; contribution:; corpse: body, cadaver; cost: price, expense; country: nation, state, land; couple:
course: class, program; crime: offense; criminal: crook, felon, outlaw; customer: client, buyer, consumer, shopper
danger: risk, hazard, peril; destination:; difference:; dinner: banquet, meal, supper; director: filmmaker
disaster: catastrophe, calamity, tragedy; disease: illness, sickness; doctor: physician, medic; dog: canine
earth: planet; effect: impact; end: conclusion, finish; enemy: foe, opponent; event: occasion; exam: test, examination
example: instance, illustration, case; exercise:; experience: adventure; experiment: test, trial, study, investigation
expert: specialist; expression: phrase, saying, term; facility: amenity; factory: plant; family: household; father: dad
feeling: emotion, mood; fight: battle, struggle; film: movie, picture, motion picture; flyer: leaflet, handbill
food: meal, dish; forest: woodland; fortune:; freedom: liberty; friend: pal, companion, buddy; game:; gang: band, mob
gift: present; girl:; goal: aim, objective; grain: seed; ground: soil, earth; group: band, team; gun: firearm, weapon
hobby: pastime, pursuit, interest, passion; holder: owner, bearer; holiday: vacation; hospital: clinic
hotel: inn, lodge; house: home, residence; housewife: homemaker; housework: housekeeping
idea: thought, notion, concept, point; illness: sickness, disease; image: picture, photo; increase: rise, gain, growth
inmate: prisoner, convict; instrument:; job:; journey: trip, voyage; kid: child, youngster; killer: murderer
kind: sort, type, variety; label: tag; language:; law: rule, regulation; leader: head, chief; lesson: class, session
letter: note, message; life:; listener:; location: place, site; lover: fan, enthusiast
magazine: periodical, publication, journal; man: gentleman, guy; medicine: medication, drug; meeting: gathering
method: technique, approach; mind:; mistake: error; money: cash; mother: mom; movie: film, picture, motion picture
name:; novelist: writer, author; number:; obstacle: obstruction, barrier, hurdle, difficulty
occupation: job, profession; officer:; opinion: view, belief; organization: group, association
origin: root, source, beginning; owner: proprietor; part:; passage: text, excerpt, article, extract, piece
passenger: traveler, rider; percentage: proportion, share, percent, fraction; performance:; period: time, phase
person: individual; photo: photograph, picture, image; phrase: expression; picture: image, photo
place: spot, location, site, area; plan: scheme, strategy; plane: airplane, aircraft, jet; play: drama, show
player: participant; position: post, job, role; power:; prejudice: bias, discrimination; price: cost; prison: jail
prize: award; problem: difficulty, trouble, issue; profession: occupation, career; program: scheme, course
programme: program, show, broadcast; publisher: publishing house; purpose: aim, goal, objective; quest: mission
question: query; reader:; reason: motive; region: area; relationship: connection; report: account
researcher: investigator, scientist; result: outcome, consequence; river: waterway; road: street, route
robbery: theft, burglary; role: part, function; room:; rule: regulation; school:; scientist: researcher
section: part, segment; series:; ship: vessel, boat; shirt: top, jersey; shoe:; shop: store; shyness: timidity
skill: ability; soldier: trooper; song: tune; source: supply; speech: address, talk; state:; statement: claim, assertion
step: stage; stone: rock; store: shop; story: tale, narrative, account; street: road, avenue; student: pupil, learner
study: survey, investigation, report; subject: topic, theme; substance: material, chemical, compound
suggestion: proposal, recommendation, tip; survey: study, poll, questionnaire; talk: speech, lecture
teacher: instructor, tutor, educator; team: squad, club; technology: innovation; test: exam
text: passage, article, excerpt, piece, extract; theatre: theater, playhouse; theme: subject, topic, focus
thing: point, factor; time:; title: heading, headline, name; topic: subject, theme; toss: throw
tour: trip, journey, excursion, outing; tourist: visitor, traveler; town: city; transport: transportation, transit
trip: journey, tour; type: kind, sort; universe: cosmos; video: clip, recording, film; village: hamlet
visitor: guest, tourist, traveler; war: conflict; way:; wish:; woman: lady; word: term, expression; work:
worker: employee; world:; writer: author, narrator
""")

_VERBS = _notes("""
abolish: eliminate; accept:; achieve: attain, accomplish; act:; adopt: embrace, introduce; agree:; allow: permit
appear:; appoint: name, designate; arrest: apprehend, detain; ask:; attack: assault; attempt: try; attend:
attract: interest, entice; become:; begin: start, commence; believe: think, suppose, feel; build: construct, erect
buy: purchase; cause: trigger, produce; celebrate: observe, mark, commemorate; challenge: test; change: alter, modify
choose: select, pick; clean: wash, cleanse, scrub; climb: scale, ascend; close: shut; complete: finish
conduct: carry out, perform; consider:; contain: include; convince: persuade; create: produce, invent, devise; cross:
deactivate: disable; decide: resolve; deduce: infer, conclude; defeat: beat; defend: support, justify
describe: depict, characterize, portray; destroy: ruin, wreck; develop: create, design; die: perish, pass away; direct:
discover: find, uncover; dissolve: disband; distribute: circulate; eat: consume; end: finish, conclude; enjoy:
ensure: guarantee; escape: flee; establish: found, create; explain: clarify; fight: combat, battle; finish: complete
follow:; force: compel, oblige; found: establish, create; happen: occur; hate: detest, dislike; help: assist, aid
hide: conceal; hire: employ; hurt: injure; improve: enhance; include:; influence: affect, shape; introduce:
invent: devise, create; investigate: examine, probe; involve:; kill: slay; learn:; live:; locate: situate; love: adore
marry: wed; meet: encounter; mention: cite, name, list; murder: kill, slay; need: require; offer: provide, supply; open:
own: possess; pay:; predict: forecast, anticipate; prefer: favor; press: push; prevent: stop; produce: create
protect: shield, guard, safeguard; prove: demonstrate; provide: supply; publish: issue, release; reach:; read:
realize: recognize; receive: get, obtain; reduce: decrease, lower; relax:; release:; remain: stay; remember: recall
repair: mend, fix; require: need; rescue: save; reveal: disclose; see:; seem: appear; select: choose, pick
send: dispatch; show: display, present; solve: resolve, settle, address; speak:; spend:; start: begin, commence
stay: remain; stop:; strew: scatter, spread; study:; suggest: propose; suppose: assume, imagine; surpass: exceed; teach:
tend:; throw: toss, hurl; try: attempt; understand: comprehend, grasp, follow; use: employ, utilize; visit: see, tour
want: wish, desire; watch: see, view; wear:; win:; write:
""")

_ADJECTIVES = _notes("""
academic: scholastic, educational; afraid: scared, frightened; angry: furious, annoyed; annual: yearly
available: accessible; bad: terrible; basic: elementary, introductory, simple, fundamental; beautiful: lovely, gorgeous
big: large; brave: courageous; certain:; cheap: inexpensive; clever: smart; common: shared, general
correct: right, accurate; dangerous: risky, hazardous; dead:; deep:; different:; difficult: hard, tough; easy: simple
entire: whole; expensive: costly, pricey; famous: renowned, celebrated, famed, noted, notable, well-known
fast: quick, rapid; fictional: fictitious, imaginary; final: last; free:; full:; funny: amusing; good: fine
great: tremendous; happy: cheerful, content; hard:; hesitant: reluctant; high:; historical: historic
huge: enormous, immense; important: significant, crucial, essential, vital, critical; interesting: intriguing
large: big; local:; low:; main: chief, primary, principal, central; major: main, principal, chief
naughty: mischievous, unruly; new:; nice: pleasant; old:; open:; original: initial; particular: specific, certain; poor:
popular:; possible:; psychological: mental, emotional; quick: fast, rapid; real: actual, true; recent:; rich: wealthy
right:; sad: unhappy; satisfactory: acceptable, adequate, decent; serious: grave, severe; short:; sick: ill
simple: easy; small: little, tiny; special:; strange: odd, unusual; strong: powerful
suitable: appropriate, fitting, apt; terrible: awful, dreadful; total: overall, combined; true:; useful: helpful; whole:
wicked: evil; wrong: incorrect; young:
""")

_ADVERBS = _notes("""
abroad: overseas; actually: really; almost: nearly, practically; always:; barely: hardly, scarcely; brightly:
commonly: usually, generally; especially: particularly, specially; eventually: finally, ultimately
finally: eventually, ultimately; illegally: unlawfully, illicitly; immediately: instantly
mainly: chiefly, primarily, principally, mostly, largely; mostly: mainly, largely; nearly: almost; often: frequently
originally: initially; probably: likely, presumably; quickly: rapidly, swiftly; really: truly, actually
recently: lately; slowly: gradually; soon: shortly; suddenly: abruptly; usually: normally, generally, typically
""")

USAGE = {"n": _NOUNS, "v": _VERBS, "a": _ADJECTIVES, "r": _ADVERBS}
