"""The negative labels: names of common foods, and of things that are not food.

The list is model-written, by cuisine and without reference to a data set. Embedding it takes
minutes on a CPU, so the package has the embeddings. After a change, write them again with
benchmarks/embed_negative_labels.py.
"""

from pathlib import Path

import safetensors.torch
from torch import Tensor
from torch.nn import functional as F

EMBEDDINGS_DIRECTORY = Path(__file__).with_name("negative_embeddings")
FOOD_PROMPT, NON_FOOD_PROMPT = "a photo of {}, a type of food.", "a photo of {}."
FOOD_NAMES = {
    "China": """
        kung pao chicken, mapo tofu, sweet and sour pork, char siu, roast duck, chow mein,
        dan dan noodles, wonton soup, egg drop soup, congee, fried rice, dumplings, steamed buns,
        spring rolls, scallion pancake, hot pot, braised pork belly, steamed fish,
        stir-fried greens, beef and broccoli, zongzi, mooncake, egg tart, youtiao, rice noodle roll,
        century egg, chicken feet, tomato and egg stir-fry, beef noodle soup, tangyuan
    """,
    "Japan": """
        sushi, sashimi, ramen, udon, soba, tempura, tonkatsu, karaage, yakitori, okonomiyaki,
        takoyaki, onigiri, gyudon, oyakodon, unagi, miso soup, japanese curry, omurice, bento,
        tamagoyaki, natto, sukiyaki, mochi, dorayaki, taiyaki, seaweed salad
    """,
    "Korea": """
        kimchi, bibimbap, bulgogi, japchae, tteokbokki, gimbap, kimchi stew, samgyeopsal,
        naengmyeon, jajangmyeon, samgyetang, pajeon, bingsu
    """,
    "Southeast Asia": """
        pad thai, tom yum, green curry, massaman curry, papaya salad, larb, khao soi,
        mango sticky rice, pho, banh mi, summer rolls, bun cha, banh xeo, nasi goreng, rendang,
        satay, gado-gado, bakso, soto, tempeh, nasi lemak, laksa, char kway teow,
        hainanese chicken rice, chilli crab, cendol, chicken adobo, sinigang, lechon, pancit, sisig,
        halo-halo, mohinga, fish amok
    """,
    "South Asia": """
        biryani, pulao, khichdi, lemon rice, butter chicken, tandoori chicken, chicken tikka,
        rogan josh, korma, vindaloo, fish curry, egg curry, keema, nihari, haleem, seekh kebab, dal,
        chana masala, rajma, palak paneer, paneer tikka, malai kofta, aloo gobi, baingan bharta,
        bhindi masala, kadhi, sambar, rasam, naan, chapati, paratha, puri, bhatura, dosa, idli,
        medu vada, uttapam, appam, upma, poha, dhokla, samosa, pakora, kachori, pani puri,
        bhel puri, chaat, pav bhaji, vada pav, kathi roll, momos, thali, papadum, chutney, raita,
        gulab jamun, jalebi, rasgulla, ras malai, laddu, barfi, halwa, kheer, kulfi, kottu
    """,
    "Middle East and Central Asia": """
        hummus, falafel, shawarma, doner kebab, shish kebab, kofta, kibbeh, tabbouleh, fattoush,
        baba ganoush, dolma, shakshuka, manakish, lahmacun, pide, borek, manti, mansaf, kabsa,
        maqluba, ghormeh sabzi, tahdig, ful medames, koshari, labneh, simit, baklava, kunafa,
        turkish delight, basbousa, plov, lagman, khachapuri, khinkali
    """,
    "Africa": """
        couscous, tagine, harira, pastilla, injera, doro wat, jollof rice, fufu, egusi soup, suya,
        moin moin, puff-puff, fried plantain, peanut stew, thieboudienne, ugali, bobotie,
        bunny chow, biltong, boerewors
    """,
    "Italy": """
        pizza, calzone, focaccia, bruschetta, spaghetti bolognese, carbonara, pesto pasta,
        penne arrabbiata, fettuccine alfredo, spaghetti with clams, lasagna, ravioli, tortellini,
        cannelloni, gnocchi, risotto, polenta, arancini, minestrone, osso buco, eggplant parmesan,
        carpaccio, burrata, frittata, panini, tiramisu, panna cotta, cannoli, biscotti, panettone,
        affogato
    """,
    "France": """
        croissant, pain au chocolat, baguette, brioche, crepes, quiche, croque monsieur, onion soup,
        bouillabaisse, ratatouille, coq au vin, beef bourguignon, cassoulet, duck confit,
        steak tartare, pate, potato gratin, nicoise salad, souffle, creme brulee, macarons, eclair,
        profiteroles, mille-feuille, tarte tatin, madeleines, chocolate mousse
    """,
    "Southern Europe": """
        paella, spanish omelette, gazpacho, patatas bravas, croquettes, garlic shrimp,
        grilled octopus, churros, flan, bacalhau, grilled sardines, francesinha, moussaka, gyros,
        souvlaki, spanakopita, greek salad, tzatziki, cevapi
    """,
    "Central, Eastern and Northern Europe": """
        schnitzel, bratwurst, currywurst, sauerkraut, pork knuckle, spaetzle, pretzel, strudel,
        black forest cake, fondue, rosti, goulash, borscht, pierogi, pelmeni, blini, cabbage rolls,
        beef stroganoff, potato pancakes, chicken kiev, meatballs, gravlax, pickled herring,
        open sandwich, cinnamon roll, danish pastry, stroopwafel
    """,
    "Britain and Ireland": """
        fish and chips, english breakfast, shepherd's pie, meat pie, sausage roll, bangers and mash,
        sunday roast, beef wellington, scotch egg, haggis, baked beans, beef stew, scones, crumpets,
        trifle, sticky toffee pudding, fruit crumble
    """,
    "North America": """
        hamburger, hot dog, corn dog, french fries, onion rings, fried chicken, chicken wings,
        chicken nuggets, barbecue ribs, brisket, pulled pork, steak, meatloaf, roast turkey,
        macaroni and cheese, chili con carne, chowder, gumbo, jambalaya, grits, biscuits and gravy,
        cornbread, coleslaw, caesar salad, cobb salad, potato salad, cheesesteak, reuben sandwich,
        grilled cheese, club sandwich, peanut butter sandwich, bagel, poutine, poke bowl, pot pie,
        casserole, mozzarella sticks, tater tots
    """,
    "Latin America and the Caribbean": """
        tacos, burrito, quesadilla, enchiladas, fajitas, nachos, tamales, tostadas, chilaquiles,
        pozole, mole, chiles rellenos, elote, guacamole, salsa, refried beans, pupusas, arepas,
        empanadas, ceviche, lomo saltado, feijoada, pao de queijo, coxinha, moqueca, asado,
        rice and beans, ropa vieja, mofongo, jerk chicken, alfajores, brigadeiro, tres leches cake
    """,
    "Breakfast": """
        fried eggs, scrambled eggs, boiled eggs, omelette, eggs benedict, bacon, hash browns,
        pancakes, waffles, french toast, toast, avocado toast, porridge, granola, breakfast cereal,
        smoothie bowl
    """,
    "Plain dishes": """
        roast chicken, grilled chicken breast, pork chop, lamb chops, roast beef, liver,
        grilled salmon, fried fish, fish cakes, fried shrimp, fried calamari, lobster, crab,
        crayfish, oysters, mussels, scallops, clams, snails, caviar, tofu, white rice, quinoa,
        instant noodles, mashed potatoes, baked potato, roasted vegetables, stuffed peppers,
        green salad, pasta salad, tuna salad, fruit salad, tomato soup, pumpkin soup, chicken soup,
        mushroom soup, lentil soup, wrap, garlic bread, charcuterie, cheese board, pickles
    """,
    "Desserts and snacks": """
        chocolate cake, cheesecake, sponge cake, birthday cake, swiss roll, fruitcake, banana bread,
        cupcake, muffin, brownie, cookies, gingerbread, doughnut, apple pie, pumpkin pie, pecan pie,
        lemon meringue pie, fruit tart, pavlova, rice pudding, jelly, ice cream, sorbet, popsicle,
        chocolate, fudge, candy, marshmallows, cotton candy, potato chips, popcorn, crackers,
        cereal bar
    """,
    "Fruit": """
        apple, pear, quince, peach, apricot, plum, cherries, grapes, strawberries, raspberries,
        blueberries, blackberries, cranberries, orange, mandarin, grapefruit, lemon, lime, banana,
        pineapple, mango, papaya, guava, kiwi, passion fruit, pomegranate, persimmon, figs, dates,
        watermelon, cantaloupe, honeydew melon, lychee, dragon fruit, durian, jackfruit, coconut,
        avocado, olives, raisins
    """,
    "Vegetables": """
        tomato, cucumber, bell pepper, chili pepper, eggplant, zucchini, pumpkin, potato,
        sweet potato, cassava, carrot, beetroot, radish, turnip, parsnip, onion, garlic, leek,
        ginger, celery, fennel, asparagus, artichoke, broccoli, cauliflower, cabbage,
        brussels sprouts, kale, spinach, lettuce, bok choy, okra, green beans, peas, soybeans,
        corn on the cob, mushrooms, fresh herbs
    """,
    "Groceries": """
        loaf of bread, bread rolls, pita, cheese, butter, eggs, yogurt, cream, carton of milk,
        plant-based milk, carton of juice, ham, salami, sausages, raw beef, raw chicken,
        minced meat, raw fish, dry pasta, flour, sugar, dried beans, peanuts, almonds, walnuts,
        cashews, pistachios, seeds, spices, honey, jam, ketchup, mustard, mayonnaise, soy sauce,
        cooking oil, canned food
    """,
    "Drinks": """
        coffee, cappuccino, tea, masala chai, bubble tea, hot chocolate, milkshake, lassi, smoothie,
        orange juice, lemonade, soda, water, beer, wine, cocktail, whisky
    """,
}
NON_FOOD_NAMES = """
    a person, a group of people, a dog, a cat, a bird, flowers, a landscape, a street, a building,
    a car, a room, a restaurant interior, a kitchen, an empty plate, cutlery, a menu, a receipt,
    a document, a screenshot, a logo, clothes, a toy, an electronic device, cleaning products
"""


def list_negative_prompts() -> dict[str, str]:
    """Return each negative label's prompt, in the order of the embeddings."""
    groups = (",".join(FOOD_NAMES.values()), FOOD_PROMPT), (NON_FOOD_NAMES, NON_FOOD_PROMPT)
    return {
        name: prompt.format(name)
        for names, prompt in groups
        for name in map(str.strip, names.split(","))
    }


def get_embeddings_file(encoder_revision: str) -> Path:
    return EMBEDDINGS_DIRECTORY / f"{encoder_revision}.safetensors"


def load_negative_embeddings(encoder_revision: str) -> Tensor | None:
    """Return the unit embeddings [V, D], or None if the package has none for this encoder."""
    if not (file := get_embeddings_file(encoder_revision)).is_file():
        return None
    return F.normalize(safetensors.torch.load_file(file)["embeddings"].float())
